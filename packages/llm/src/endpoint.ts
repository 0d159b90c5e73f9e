import { unescape as percentDecode } from 'node:querystring';
import { copyOf } from '@tokenweir/common';
import { LRUCache } from 'lru-cache';
import { APIS, type Api, UNPRICED_WORK } from './apis.js';
import type { Format } from './formats/format.js';

/** The part of a call's URL that all hosts of its format share. */
export interface SharedPath {
  /** Such as `/v1beta`, if the client gave one that matters. */
  readonly version: string | undefined;
  /** Such as `/chat/completions`. */
  readonly path: string;
}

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
  /** A body sent to it may name a model, but does not run it. */
  readonly isManagement: boolean;
  /** A body with this field begins paid work that is in no format, such as a fine-tuning job. */
  readonly workField: string | undefined;
  /** Whether a call to it may be a multipart form. */
  readonly takesForm: boolean;
  /** Whether a call to it may name no model. */
  readonly hasDefaultModel: boolean;
  /** It is there only if the path is spelt exactly as a provider spells it, and so is safe to send to another host. */
  readonly shared: SharedPath | undefined;
  /** Whether a proxy forwards a POST to it without being told to. It then has a `shared` path. */
  readonly isForwarded: boolean;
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
const UNBILLED = /\/(v1|v1beta|openai)\/(files|uploads\/[^/]+\/parts|moderations|tokenize)$/;
const LOOK_UP = new RegExp(
  `${BASE}/(models|files|(messages/)?batches|(responses|interactions|videos)(?=/))(/[^/]+(/(cancel|content|input_items|results))?)?$`,
);
const REPLAY = /\/(responses|interactions)\/[^/]+(\/cancel)?$/;

const MANAGEMENT =
  /\/(fine_tuning|tuningJobs|tunedModels|assistants|threads|agents|evals|batches|batch|vector_stores|cachedContents|realtime|models|detokenize)(\/[^:]*)?$|\/api\/(pull|push|show|create|copy|delete)$/;

/** One part of a path. It is not made of dots alone, and has no escape that could spell a dot, a slash or another escape. */
export const PATH_PART: string = String.raw`(?!\.+(?:[/:%]|$))(?:[\w.:@~-]|%3[aA]|%40)+`;

/** A router may take a path in any spelling, so an API is recognised `loosely`. What is sent on must match `exactly`. */
function patternsOf(api: Api): { api: Api; loosely: RegExp; exactly: RegExp } {
  const exact = api.path
    .replace(/^:/, '/models/{name}:')
    // A Bedrock model may be an ARN, which has an encoded slash.
    .replace('{arn}', '{name}(?:%2[fF]{name})?')
    .replaceAll('{name}', () => PATH_PART);
  return {
    api,
    loosely: new RegExp(`${api.path.replace(/{\w+}/, '[^/]+')}$`, 'i'),
    exactly: new RegExp(String.raw`(/v\d\w*)?(${exact})/?$`),
  };
}

const PATTERNS = APIS.map(patternsOf);

const endpoints = new LRUCache<string, Endpoint>({
  max: 500,
  memoMethod(given) {
    // To a router, an encoded slash is part of one parameter. So it stays encoded, and a client cannot spell a path with it.
    const path = percentDecode(given.replace(/%2f/gi, '%252F')).replace(/^\/?/, '/').replace(/\/$/, '');
    const lowerPath = path.toLowerCase();
    const [, ofGoogle, ofBedrock, deployment] = MODEL_IN_PATH.exec(path) ?? [];
    const model = ofGoogle ?? ofBedrock;
    const { api, exactly } = PATTERNS.find(({ loosely }) => loosely.test(lowerPath)) ?? {};
    const [, version, shared] = exactly?.exec(given) ?? [];
    const { format, isCounting = false } = api ?? {};
    const isNamed = (model ?? deployment) !== undefined;
    const isProviders = isCounting || (format !== undefined && (isNamed || PROVIDERS.test(lowerPath)));
    return {
      format,
      isProviders,
      model: (model ?? deployment)?.replaceAll('%2F', '/'),
      provider: ofBedrock ? 'aws' : deployment ? 'azure' : lowerPath.includes('/publishers/') ? 'google' : undefined,
      isDeployment: deployment !== undefined,
      isStreamed: /:stream|-stream$/.test(lowerPath),
      isFree: isCounting || UNBILLED.test(lowerPath),
      isLookUp: LOOK_UP.test(lowerPath),
      isReplay: format === undefined && !isCounting && REPLAY.test(lowerPath),
      isManagement: MANAGEMENT.test(path),
      workField: UNPRICED_WORK.find((work) => work.path.test(path))?.field,
      takesForm: api?.takesForm === true,
      hasDefaultModel: isProviders && api?.hasDefaultModel === true,
      shared: shared === undefined ? undefined : { version: api?.isVersioned && version, path: shared },
      isForwarded: shared !== undefined && api?.isForwarded === true,
    };
  },
});

export function endpointOf(url: string): Endpoint {
  // Routers drop a fragment too, so nothing in one may count.
  const end = url.search(/[?#]/);
  const path = (end === -1 ? url : url.slice(0, end)).slice(-MAX_PATH_LENGTH);
  return endpoints.get(path) ?? endpoints.memo(copyOf(path));
}
