import type { AddressInfo } from 'node:net';
import type { Logger } from 'pino';
import type { Config } from './config/config.js';

/** A URL may have a password or a key in it. */
function shown(baseURL: string): string {
  const { origin, pathname } = new URL(baseURL);
  return origin + pathname.replace(/\/$/, '');
}

/** Says where the gateway is: in its log, and on standard error for a person. */
export function announce({ address, family, port }: AddressInfo, { upstream }: Config, log: Logger): void {
  const isEverywhere = address === '0.0.0.0' || address === '::';
  const url = `http://${isEverywhere ? '127.0.0.1' : family === 'IPv6' ? `[${address}]` : address}:${port}`;
  const targets = upstream.targets.map(({ name, baseURL }) => [name, shown(baseURL)] as const);
  const list = (rows: readonly (readonly [string, string])[]): string =>
    rows.map(([name, value]) => `  ${name.padEnd(10)} ${value}`).join('\n');
  const clients = [
    ['OpenAI', `${url}/v1`],
    ['Anthropic', url],
    ['Gemini', url],
  ] as const;
  process.stderr.write(
    `Listening on ${url}\n\nBase URLs for clients:\n${list(clients)}\n\nTargets:\n${list(targets)}\n\n` +
      `Dashboard: ${url}/dashboard, with the admin key as the password\n` +
      `Issue a key: tokenweir-gateway keys create --url ${url} --team NAME --usd 50\n`,
  );
  log.info({ url, targets: Object.fromEntries(targets) }, 'Listening.');
}
