import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

/** These packages are published without their licence. */
const SUPPLIED = { tiktoken: new URL('tiktoken-licence.txt', import.meta.url) };

/** The name, version and licence of the package in `folder`, for a bundle that has its code. */
export function noticeOf(folder) {
  const { name, version, license } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
  const path = file ? join(folder, file) : SUPPLIED[name];
  if (!path) throw new Error(`${name} is bundled, but has no licence file. Supply one in scripts/licences.js.`);
  return `${name} ${version} (${license})\n\n${readFileSync(path, 'utf8').trim()}\n`;
}
