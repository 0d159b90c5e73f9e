import type { StartError } from '../errors.js';

/** Where a setting is, such as `['targets', 0, 'apiKey']`. */
export type Path = readonly PropertyKey[];

export interface Mistake {
  readonly path: Path;
  /** It follows the setting's name, as in "must be a number". It never has the value, which may be a secret. */
  readonly complaint: string;
}

/** Makes the error for a mistake, which names the line or the variable that the setting came from. */
export type Blame = (path: Path, complaint: string) => StartError;

/** A key that is pasted in the wrong place can become a field's name. No model's name has so long a word. */
const MAY_BE_SECRET = /[A-Za-z\d]{20}|^sk-|:\/\/|key\W./i;

function stepName(step: PropertyKey): string {
  if (typeof step !== 'string') return `[${String(step)}]`;
  if (/^[a-z]{1,25}$/i.test(step)) return `.${step}`;
  if (MAY_BE_SECRET.test(step)) return '[…]';
  return /^\w+$/.test(step) ? `.${step}` : `['${step}']`;
}

/** A setting's name, such as `targets[0].apiKey`. */
export function nameOf(path: Path): string {
  return path.map(stepName).join('').replace(/^\./, '') || 'The file';
}
