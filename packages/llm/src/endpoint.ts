import { unescape as percentDecode } from 'node:querystring';
import { LRUCache } from 'lru-cache';
import type { Format } from './formats/format.js';
import { FORMATS } from './formats/index.js';

/** What a request's URL tells. */
export interface Endpoint {
  readonly format: Format | undefined;
  /** Gemini's model, or Azure's deployment. It is what gets served, whatever the body says. */
  readonly model: string | undefined;
  /** It only counts tokens or stores a file, which providers do not bill by the token. */
  readonly isFree: boolean;
  /** It makes or reads images or speech. Its bodies are in no known format, but its replies report usage. */
  readonly isMedia: boolean;
  /** It gives a stored response again, whose usage was billed when it was made. */
  readonly isReplay: boolean;
}

/** Everything that tells is at the end of a path. */
const MAX_PATH_LENGTH = 400;
const MODEL_IN_PATH = /\/models\/([^/]+):\w+$|\/deployments\/([^/]+)\/(?:(?:chat\/)?completions|embeddings)$/i;
const COUNTING = /(\/messages\/count_tokens|\/responses\/input_tokens|:counttokens)$/;
const STORING = /\/(v1|v1beta|openai)\/(files|uploads\/[^/]+\/parts)$/;
const MEDIA = /\/(images\/(generations|edits)|audio\/(speech|transcriptions|translations))$/;
const REPLAY = /\/responses\/[^/]+$/;

const endpoints = new LRUCache<string, Endpoint>({
  max: 500,
  memoMethod(given) {
    const path = percentDecode(given).replace(/\/$/, '');
    const lowerPath = `/${path.toLowerCase()}`;
    const [, model, deployment] = MODEL_IN_PATH.exec(`/${path}`) ?? [];
    const format = FORMATS.find((each) => each.path.test(lowerPath));
    return {
      format,
      model: model ?? deployment,
      isFree: COUNTING.test(lowerPath) || STORING.test(lowerPath),
      isMedia: MEDIA.test(lowerPath),
      isReplay: REPLAY.test(lowerPath),
    };
  },
});

export function endpointOf(url: string): Endpoint {
  // Routers drop a fragment too, so nothing in one may count.
  const end = url.search(/[?#]/);
  const path = (end === -1 ? url : url.slice(0, end)).slice(-MAX_PATH_LENGTH);
  return endpoints.get(path) ?? endpoints.memo(path);
}
