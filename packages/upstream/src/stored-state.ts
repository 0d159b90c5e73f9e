import { copyOf } from '@tokenweir/common';
import type { ResponseReader } from '@tokenweir/llm';
import type { ProviderRequest } from '@tokenweir/wire';
import { LRUCache } from 'lru-cache';
import type { Target } from './target.js';

const MAX_IDS = 100_000;

/** The ids of OpenAI's and Anthropic's stored things, of Gemini's interactions, and the names of its files and caches. */
const ID = String.raw`(?:resp|rs|cmp|conv|file|cntr|container|vs|batch|msgbatch|video|v1)[_-][\w-]{1,200}|(?:files|cachedContents)/(?!file[_-])[\w-]{1,200}`;
const ID_FIELD =
  'id|name|previous_response_id|previous_interaction_id|conversation|container|\\w*file_id|file_ids|vector_store_ids|cachedContent|fileUri|file_uri';
/** Encrypted reasoning may come with no id. Its first characters are random, and stand for it. */
const IN_JSON = new RegExp(
  String.raw`"(?:${ID_FIELD})"\s*:\s*\[?\s*"(?:https:[^"]{1,100}/)?(${ID})"|"encrypted_content"\s*:\s*"([^"]{1,80})`,
  'g',
);
const IN_PATH = new RegExp(`/(${ID})(?=[/:]|$)`, 'g');

function idsIn(text: string, pattern: RegExp): string[] {
  // The name of a tool may look like an id, but has no digit.
  return Array.from(text.matchAll(pattern), ([, id, encrypted]) => encrypted ?? id!).filter(
    (id) => !/^file_[a-z_]+$/.test(id),
  );
}

/** Remembers which target made each stored response, file or piece of encrypted reasoning. Only that account can use it. */
export class StoredState {
  #owners: LRUCache<string, Target> | undefined;

  /** The ids of the stored things that a request names. */
  idsOf({ url, json, message }: ProviderRequest): string[] {
    return [...idsIn(url.pathname, IN_PATH), ...(json ? idsIn(String(message.body), IN_JSON) : [])];
  }

  /** The owner of the last of these that is known. In a conversation, that is the latest. */
  ownerOf(ids: readonly string[]): Target | undefined {
    return ids.map((id) => this.#owners?.get(id)).findLast((owner) => owner !== undefined);
  }

  noteReply(target: Target, reader: ResponseReader): void {
    const ids = [`"id":"${reader.storedResponse().id}"`, ...reader.reports].flatMap((json) => idsIn(json, IN_JSON));
    for (const id of ids) {
      this.#owners ??= new LRUCache({ max: MAX_IDS });
      // A slice would keep the whole reply in memory.
      this.#owners.set(copyOf(id), target);
    }
  }
}
