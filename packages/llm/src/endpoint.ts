import { unescape as percentDecode } from 'node:querystring';
import { copyOf } from '@tokenweir/common';
import { LRUCache } from 'lru-cache';
import type { Format } from './formats/format.js';
import { FORMATS } from './formats/index.js';

/** What a request's URL tells. */
export interface Endpoint {
  readonly format: Format | undefined;
  /** Whether it is spelt as a provider spells it. An app's own `/api/messages` has a format, but is not a provider's. */
  readonly isProviders: boolean;
  /** Gemini's or Bedrock's model, or Azure's deployment. It is what gets served, whatever the body says. */
  readonly model: string | undefined;
  /** Who serves it, if only one provider has such paths. */
  readonly provider: string | undefined;
  /** The name of an Azure deployment need not be that of its model. */
  readonly isDeployment: boolean;
  /** Gemini and Bedrock ask for a stream in the path, and the others in the body. */
  readonly isStreamed: boolean;
  /** It only counts tokens, moderates or stores a file, which providers do not bill by the token. */
  readonly isFree: boolean;
  /** With no body, it lists, fetches, cancels or deletes something that exists already. */
  readonly isLookUp: boolean;
  /** It gives a stored response again, whose usage belongs to the call that made it. */
  readonly isReplay: boolean;
}

/** Everything that tells is at the end of a path. */
export const MAX_PATH_LENGTH = 400;
const MODEL_IN_PATH =
  /\/models\/([^/]+):\w+$|\/model\/([^/]+)\/(?:converse|invoke)[\w-]*$|\/deployments\/([^/]+)\/(?:(?:chat|audio|images)\/\w+|completions|embeddings)$/i;
/** Where a provider's API begins: at the root, at a version, or at the provider's name. */
const BASE = String.raw`(^|/v\d\w*|/openai|/anthropic)`;
/** Such as `/v1/messages`, `/openai/responses` and `/llm/chat/completions`. Many apps have a `/messages` of their own. */
const PROVIDERS = new RegExp(
  `(/chat/completions|/(audio|images)/\\w+|${BASE}/\\w+(/compact|/batches|/generations)?)(?<!^/messages)$`,
);
const COUNTING =
  /\/(messages\/count_tokens|responses\/input_tokens|models\/[^/]+:counttokens|model\/[^/]+\/count-tokens)$/;
const UNBILLED = /\/(v1|v1beta|openai)\/(files|uploads\/[^/]+\/parts|moderations|tokenize)$/;
const LOOK_UP = new RegExp(
  `${BASE}/(models|files|(messages/)?batches|(responses|interactions|videos)(?=/))(/[^/]+(/(cancel|content|input_items|results))?)?$`,
);
const REPLAY = /\/(responses|interactions)\/[^/]+(\/cancel)?$/;

const endpoints = new LRUCache<string, Endpoint>({
  max: 500,
  memoMethod(given) {
    // To a router, an encoded slash is part of one parameter. So it stays encoded, and a client cannot spell a path with it.
    const path = percentDecode(given.replace(/%2f/gi, '%252F')).replace(/^\/?/, '/').replace(/\/$/, '');
    const lowerPath = path.toLowerCase();
    const [, ofGoogle, ofBedrock, deployment] = MODEL_IN_PATH.exec(path) ?? [];
    const model = ofGoogle ?? ofBedrock;
    const format = FORMATS.find((each) => each.path.test(lowerPath));
    const isNamed = (model ?? deployment) !== undefined;
    const isCounting = COUNTING.test(lowerPath);
    return {
      format,
      isProviders: isCounting || (format !== undefined && (isNamed || PROVIDERS.test(lowerPath))),
      model: (model ?? deployment)?.replaceAll('%2F', '/'),
      provider: ofBedrock ? 'aws' : deployment ? 'azure' : lowerPath.includes('/publishers/') ? 'google' : undefined,
      isDeployment: deployment !== undefined,
      isStreamed: /:stream|-stream$/.test(lowerPath),
      isFree: isCounting || UNBILLED.test(lowerPath),
      isLookUp: LOOK_UP.test(lowerPath),
      isReplay: format === undefined && !isCounting && REPLAY.test(lowerPath),
    };
  },
});

export function endpointOf(url: string): Endpoint {
  // Routers drop a fragment too, so nothing in one may count.
  const end = url.search(/[?#]/);
  const path = (end === -1 ? url : url.slice(0, end)).slice(-MAX_PATH_LENGTH);
  return endpoints.get(path) ?? endpoints.memo(copyOf(path));
}
