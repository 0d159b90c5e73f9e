/** Keeps the proxy's callers, who share an account, from what the provider has stored for one another. */

import { digestOf, shorten } from '@tokenweir/common';
import { fields, items, parseJson, type ResponseReader, textOf } from '@tokenweir/llm';
import { type BodySource, mapBody } from '@tokenweir/wire';
import { LRUCache } from 'lru-cache';
import type { ProxyRoute } from './proxy-rules.js';
import type { Reference } from './references.js';

const MAX_IDS = 100_000;
const MAX_NAME_LENGTH = 2048;
/** A server that gives one id to more callers than this does not store by it. */
const MAX_OWNERS = 8;

const ID_PLACE = /(ids?|uri|file|conversation|container|cachedcontent|environment|after|before)$/;
/** The model endpoints whose replies can be named later, whatever their ids look like. */
const STORING_PATH = /^\/(responses|interactions)/;
/** Replies of the others name something stored only if they have one of these. */
const MAY_NAME_STORED = /"(container|file_id)"\s*:\s*[{"]/;

/** Google's names, such as `files/abc`, may come with a project or a URL before them. */
function idOf(name: string): string {
  const parts = name.trim().slice(0, MAX_NAME_LENGTH).toLowerCase().split(/[?#]/, 1)[0]!.split('/').filter(Boolean);
  return shorten(
    parts
      .slice(-2)
      .map((part) => part.split(':', 1)[0])
      .join('/'),
  );
}

/** The ids that a path may name. */
export function idsInPath({ path, isModelEndpoint }: ProxyRoute): string[] {
  const parts = isModelEndpoint ? [] : decodeURIComponent(path).split('/');
  return parts.flatMap((part, index) => [part, `${parts[index - 1]}/${part}`]).map(idOf);
}

export function idIn({ place, value }: Reference): string | undefined {
  return ID_PLACE.test(place) ? idOf(value) : undefined;
}

/** What a reply has made. What it only cites, such as a file that a search has found, may be the operator's and for all. */
function idsMade(json: string): unknown[] {
  const document = fields(parseJson(json));
  const { response, interaction, message, delta, file } = document;
  const { id, name, container, output, content } = fields(
    response ?? interaction ?? message ?? delta ?? file ?? document,
  );
  const outputs = items(output).map(fields);
  const written = items(content).flatMap((block) => items(fields(fields(block).content).content));
  return [
    id ?? (textOf(name)?.includes('/') ? name : undefined),
    fields(container).id,
    ...outputs.flatMap((item) => [item.id, item.container_id]),
    ...written.map((result) => fields(result).file_id),
  ];
}

/** Remembers for whom the latest stored things were made. A caller is known by the digest of its key. */
export class Owners {
  #owners: LRUCache<string, readonly string[]> | undefined;

  /** Whether any of these is known to have been made for another caller, and not for this one. */
  anyIsAnothers(ids: ReadonlySet<string>, key: string): boolean {
    let caller: string | undefined;
    for (const id of ids) {
      const owners = this.#owners?.get(id);
      if (!owners) continue;
      caller ??= digestOf(key);
      if (!owners.includes(caller)) return true;
    }
    return false;
  }

  isOwner(name: string, key: string): boolean {
    return this.#owners?.get(idOf(name))?.includes(digestOf(key)) === true;
  }

  /** A batch's results are files that appear later, and are named only when its owner looks it up. */
  notingResults(batch: BodySource, key: string): BodySource {
    const chunks: Buffer[] = [];
    return mapBody(batch, (chunk) => {
      if (chunk) {
        chunks.push(chunk);
      } else {
        const { output_file_id, error_file_id } = fields(parseJson(String(Buffer.concat(chunks))));
        for (const id of [output_file_id, error_file_id])
          if (typeof id === 'string') this.#add(idOf(id), digestOf(key));
      }
      return chunk;
    });
  }

  /** Gives the function that notes what a POST has made. A reply may repeat the ids that were `named`, which it did not make. */
  noterFor(route: ProxyRoute, named: ReadonlySet<string>, key: string): (reader: ResponseReader) => void {
    const stores = !route.isModelEndpoint || STORING_PATH.test(route.path);
    return (reader) => {
      const reports = stores ? reader.reports : reader.reports.filter((json) => MAY_NAME_STORED.test(json));
      for (const made of [stores && reader.storedResponse().id, ...reports.flatMap(idsMade)]) {
        const id = typeof made === 'string' && idOf(made);
        if (id && !named.has(id)) this.#add(id, digestOf(key));
      }
    };
  }

  /** Local servers draw short ids, so two callers may be given the same one. */
  #add(id: string, caller: string): void {
    this.#owners ??= new LRUCache({ max: MAX_IDS });
    const others = this.#owners.get(id)?.filter((owner) => owner !== caller) ?? [];
    this.#owners.set(id, [...others, caller].slice(-MAX_OWNERS));
  }
}
