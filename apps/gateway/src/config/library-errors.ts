/** The library checks its own options. This turns its errors into mistakes in the gateway's settings. */

import type { Blame, Path } from './mistake.js';

/** What follows "but got" is dropped, as it may be a secret. */
const BAD_OPTION = /^tokenweir: (.+?) must be (.+?), but got /s;
const BAD_FIELD = /each field of (\S+) must be one of/;
const PATH_STEP = /\['(.*?)'\]|\[(\d+)\]|(\w+)/g;
const ONLY_IN_CODE = /, or a function of the call|a Date, |, or milliseconds since 1970.*/g;

/** An option in words, such as "each of headers", stands for all that was checked. */
function pathOf(option: string): Path {
  if (/^(each|the) /.test(option)) return [];
  return [...option.matchAll(PATH_STEP)].map(([, quoted, index, name]) => quoted ?? name ?? Number(index));
}

/** Gives what `construct` makes of the settings at `path`. `alias` is the library's name for those, if it has one. */
export function constructed<Made>(blame: Blame, path: Path, construct: () => Made, alias = ''): Made {
  try {
    return construct();
  } catch (error) {
    const message = (error as Error).message.replace(BAD_FIELD, '$1 must be only fields among');
    const [, option, expected] = BAD_OPTION.exec(message) ?? [];
    if (!option || !expected) throw error;
    const below = pathOf(option.startsWith(alias) ? option.slice(alias.length) : option);
    throw blame([...path, ...below], `must be ${expected.replace(ONLY_IN_CODE, '')}`);
  }
}
