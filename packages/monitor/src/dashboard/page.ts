import { hash } from 'node:crypto';
import { loadDashboardFiles } from '@tokenweir/lazy/monitor';

const STYLE = `
:root {
  color-scheme: light dark;
  --page: #f4f6f7; --card: #fff; --text: #1c2529; --muted: #56646b; --rule: #dde3e6; --good: #17756f; --bad: #b8352a;
}
@media (prefers-color-scheme: dark) {
  :root { --page: #11171a; --card: #1a2227; --text: #e6ecef; --muted: #9fb0b8; --rule: #2e3a41; --good: #4cc2b9; --bad: #ff8a7f; }
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 16px; max-width: 1400px; background: var(--page); color: var(--text); font: 14px/1.4 system-ui, sans-serif; }
header { display: flex; flex-wrap: wrap; gap: 4px 16px; align-items: baseline; }
h1 { margin: 0; font-size: 20px; }
h2 { margin: 0 0 8px; font-size: 14px; }
h2 small, #status, th, dt, .empty { color: var(--muted); font-size: 12px; font-weight: 400; }
h2 small { float: right; margin-left: 8px; }
button { margin-left: auto; padding: 6px 14px; border: 1px solid var(--rule); border-radius: 6px; background: var(--card); color: inherit; font: inherit; }
:focus-visible { outline: 2px solid var(--good); outline-offset: 2px; }
main, dl { display: grid; gap: 12px; margin: 12px 0 0; }
main { grid-template-columns: repeat(auto-fit, minmax(min(100%, 420px), 1fr)); }
dl { grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); }
section, dl > div { padding: 12px; min-width: 0; overflow-x: auto; border: 1px solid var(--rule); border-radius: 8px; background: var(--card); }
dd { margin: 0; overflow: hidden; font-size: 20px; font-weight: 600; text-overflow: ellipsis; white-space: nowrap; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 6px; border-bottom: 1px solid var(--rule); text-align: right; }
th:first-child, td:first-child { min-width: 6.5em; text-align: left; overflow-wrap: anywhere; }
progress { width: 48px; accent-color: var(--good); }
.bad { color: var(--bad); accent-color: var(--bad); }
.uplot { width: auto; font-family: inherit; }
.u-legend { font-size: 12px; text-align: left; }
.u-legend th, .u-legend td { padding: 0 2px; border: 0; }
.u-legend tr:first-child { display: none; }
`;

const PROCESS = '<small>this process</small>';
const STORE = '<small class="source"></small>';
const SECTIONS = [
  ['keys', 'Top keys', PROCESS],
  ['tokens', 'Tokens a minute, against limits', PROCESS],
  ['budgets', 'Budgets', STORE],
  ['refusals', 'Refusals a second, by cause', PROCESS],
  ['queue', 'Queue depth', PROCESS],
  ['waits', 'Mean wait in milliseconds', PROCESS],
  ['rates', 'Fullest rate limits', STORE],
  ['models', 'Top models', PROCESS],
  ['estimates', 'Input tokens a minute, estimated and real', PROCESS],
];

export interface Page {
  readonly html: string;
  /** Allows the page's own code and its data, and nothing else. */
  readonly policy: string;
}

/** One file with everything in it, so that it works under any path. */
export function buildPage(): Page {
  const { charts, chartStyle, script } = loadDashboardFiles();
  const style = chartStyle + STYLE;
  const sections = SECTIONS.map(
    ([id, title, source]) =>
      `<section tabindex="0" aria-label="${title}"><h2>${title} ${source}</h2><div id="${id}"></div></section>`,
  );
  const allow = (code: string): string => `'sha256-${hash('sha256', code.replaceAll('\r\n', '\n'), 'base64')}'`;
  return {
    policy: `default-src 'none'; connect-src 'self'; img-src data:; script-src ${allow(charts)} ${allow(script)}; style-src ${allow(style)}; frame-ancestors 'none'; base-uri 'none'`,
    html: `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>tokenweir</title>
<style>${style}</style>
<header><h1>tokenweir</h1><span id="status" role="status">Loading</span><button type="button" aria-pressed="false">Pause</button></header>
<dl></dl>
<main>${sections.join('')}</main>
<script>${charts}</script>
<script type="module">${script}</script>`,
  };
}
