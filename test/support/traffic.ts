import { existsSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const path =
  process.env.TOKENWEIR_TRAFFIC ?? fileURLToPath(new URL('../../../shared/traffic/exchanges.jsonl', import.meta.url));

function rowsAt(file) {
  return existsSync(file)
    ? readFileSync(file, 'utf8')
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line))
    : [];
}

/** Recorded exchanges with real providers, which are not part of the repository. Empty where they are absent. */
export const exchanges = rowsAt(path);

/** Those of Bedrock, Cohere and other APIs, from `more.jsonl` in the same folder. */
export const moreExchanges = rowsAt(path.replace(/[^/\\]*$/, 'more.jsonl'));

/** Providers' errors, from `errors.jsonl` in the same folder. */
export const recordedErrors = rowsAt(path.replace(/[^/\\]*$/, 'errors.jsonl'));

export const bytesOf = ({ responseBody, responseBodyBase64 }) =>
  responseBodyBase64 ? Buffer.from(responseBodyBase64, 'base64') : Buffer.from(responseBody);

export const NEEDS_TRAFFIC = 'needs recorded traffic: set TOKENWEIR_TRAFFIC to a file of exchanges';
