import type { StartError } from '../errors.js';

/** Where a setting is, such as `['targets', 0, 'apiKey']`. */
export type Path = readonly PropertyKey[];

/**
 * Makes the error for a setting, and names the line or the variable that it came from. `complaint` follows the setting's
 * name, as in "must be a number". It never has the setting's value, which may be a secret.
 */
export type Blame = (path: Path, complaint: string) => StartError;
