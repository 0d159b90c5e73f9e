import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'vitest';
import { loadConfig } from '../../apps/gateway/src/config/index.js';
import { StartError } from '../../apps/gateway/src/errors.js';
import { scratchFile } from './stores.js';

export const SECRET = 'sk-0123456789abcdefghijklmnop';

/** Saves text or bytes as a config file, and gives its path. */
export function configFile(content) {
  const file = join(dirname(scratchFile()), 'tokenweir.yaml');
  writeFileSync(file, content);
  return file;
}

export const loadFile = (content, env = {}) =>
  loadConfig({ config: configFile(content), host: '127.0.0.1', port: 8080 }, { OPENAI_API_KEY: SECRET, ...env });

/** Why a file is refused, with its folder left out. No refusal may show the secret. */
export async function mistakesIn(content, env = {}) {
  const error = await loadFile(content, env).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(StartError);
  expect(error.message).not.toContain(SECRET.slice(3, 13));
  return error.message.replace(/^.*(?=tokenweir\.yaml:)/gm, '');
}
