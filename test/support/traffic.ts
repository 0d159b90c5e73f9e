import { existsSync, readFileSync } from 'node:fs';

const path = process.env.TOKENWEIR_TRAFFIC ?? new URL('../../../shared/traffic/exchanges.jsonl', import.meta.url);

/** Recorded exchanges with real providers, which are not part of the repository. Empty where they are absent. */
export const exchanges = existsSync(path)
  ? readFileSync(path, 'utf8')
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line))
  : [];

export const NEEDS_TRAFFIC = 'needs recorded traffic: set TOKENWEIR_TRAFFIC to a file of exchanges';
