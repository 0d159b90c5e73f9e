import { hash } from 'node:crypto';
import { loadDashboardFiles } from '@tokenweir/lazy/monitor';

export interface Page {
  readonly html: string;
  /** Allows the page's own code and its data, and nothing else. */
  readonly policy: string;
}

/** One file with everything in it, so that it works under any path. */
export function buildPage(hasLedger: boolean): Page {
  const { style, script } = loadDashboardFiles();
  const allow = (code: string): string => `'sha256-${hash('sha256', code.replaceAll('\r\n', '\n'), 'base64')}'`;
  return {
    policy: `default-src 'none'; connect-src 'self'; img-src data:; script-src ${allow(script)}; style-src ${allow(style)}; frame-ancestors 'none'; base-uri 'none'; form-action 'none'`,
    html: `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>tokenweir</title>
<style>${style}</style>
<div id="app"${hasLedger ? ' data-ledger' : ''}></div>
<script type="module">${script}</script>`,
  };
}
