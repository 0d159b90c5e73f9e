/** Loads Portkey's gateway for `gateway-server.ts`. It has an install script, so it is fetched on demand without it. */

import { existsSync } from 'node:fs';
import { Server } from 'node:http';
import { pathToFileURL } from 'node:url';
import { install } from './support/install.js';

const FOLDER = '.cache/portkey';
/** With the `@hono/node-server` that npm would pick, streams fail with "TypeError: immutable". */
const PACKAGES = ['@portkey-ai/gateway@1.15.2', '@hono/node-server@1.13.8'];
const ENTRY = `${FOLDER}/node_modules/@portkey-ai/gateway/build/start-server.js`;

/** Gives its server before it listens, because it would listen on every interface and has no option for that. */
export async function portkeyServer(): Promise<Server> {
  if (!existsSync(ENTRY)) install(FOLDER, ...PACKAGES);
  // It would take a Redis server and cloud credentials from the environment.
  for (const name in process.env) delete process.env[name];
  process.env.NODE_ENV = 'production';
  process.argv.push('--headless');
  let server: Server | undefined;
  Server.prototype.listen = function (this: Server): Server {
    server = this;
    return this;
  };
  await import(pathToFileURL(ENTRY).href);
  Reflect.deleteProperty(Server.prototype, 'listen');
  return server!;
}
