/** Prices a model that the list lacks like its nearest listed relative, which is the same name with another version. */

import { canonicalModel, UNREADABLE_MODEL } from '../model-name.js';
import { findTariff, hostIn, isBedrockId } from './hosts.js';
import { listedNames, listVersion, type Service } from './list.js';
import { dearestOutputOf, type Tariff } from './tariff.js';

/** The first number of a name, such as `5`, `5.6` or `5-10`, unless it is a size such as `70b`, `32k` or `8x7b`. */
const VERSION = /(?<![\d.]|\dx)([1-9]\d{0,3})(?:[.-](\d\d?)(?![\da-z]))?(?![\d.bkmx])/;
/** OpenAI's `ft:base:owner::id`, and Azure's `base.ft-id`. */
const FINE_TUNE = /^ft:([^:]+)|^(.+)\.ft-/;
const PREVIEW = /-(preview|exp|beta)(-[\d-]+)?$/;
/** The region and the maker of a Bedrock id, such as `us.anthropic.`. */
const BEDROCK_PREFIX = /(?<=^|\/)(?:[a-z-]+\.){1,2}(?=[^/]*$)/;

interface Member {
  readonly name: string;
  /** The name without its version. */
  readonly family: string;
  readonly version: number;
}

function memberNamed(name: string): Member | undefined {
  const [found, major, minor = '0'] = VERSION.exec(name) ?? [];
  if (!found) return undefined;
  // A version 5.10 comes after 5.9, but Grok's 4.20 came before 4.3.
  const step = Number(minor) < 20 ? Number(minor) : Number(minor) / 10;
  return { name, family: name.replace(VERSION, '#'), version: Number(major) * 100 + step };
}

/** The members of each family, with the earliest first. */
let families: { readonly listVersion: number; readonly members: Map<string, Member[]> } | undefined;

function membersOf(family: string): readonly Member[] {
  if (families?.listVersion !== listVersion()) {
    const members = new Map<string, Member[]>();
    const all = listedNames().flatMap((name) => memberNamed(name) ?? []);
    for (const member of all.sort((a, b) => a.version - b.version)) {
      members.set(member.family, [...(members.get(member.family) ?? []), member]);
    }
    families = { listVersion: listVersion(), members };
  }
  return families.members.get(family) ?? [];
}

export interface Relative {
  readonly name: string;
  readonly isLater: boolean;
  readonly tariff: Tariff;
}

/** The listed models of a name's family: the earlier versions from the nearest down, then the later from the nearest up. */
function relativesOf(name: string): Omit<Relative, 'tariff'>[] {
  const own = memberNamed(name);
  if (!own) return [];
  const all = membersOf(own.family).map(({ name, version }) => ({ name, isLater: version > own.version }));
  return [...all.filter(({ isLater }) => !isLater).reverse(), ...all.filter(({ isLater }) => isLater)];
}

/** The nearest relative of a model in lower case, with its prices at the same host. One that is free does not count. */
export function findRelative(model: string, providerId: string | undefined, service: Service): Relative | undefined {
  const canonical = canonicalModel(model);
  const [, base, azureBase] = FINE_TUNE.exec(canonical) ?? [];
  const tuned = base ?? azureBase;
  const names = tuned ? [`ft:${canonicalModel(tuned)}`] : [canonical, canonical.replace(PREVIEW, '')];
  // Bedrock's price depends on the region in the id.
  const prefix = isBedrockId(model) ? BEDROCK_PREFIX.exec(model)?.[0] : undefined;
  for (const { name, isLater } of [...new Set(names)].flatMap(relativesOf)) {
    const tariff = findTariff(prefix ? prefix + name.replace('.', '-') : name, providerId ?? hostIn(model), service);
    if (tariff && !tariff.isFree) return { name, isLater, tariff: { ...tariff, source: 'similar' } };
  }
  return undefined;
}

/** A client chooses the names, so more than this are not compared. They count as a model that could be any. */
const MAX_COMPARED = 20;

/** The dearest of one maker's models. One that has neither a price nor a relative counts as the dearest of all. */
export function dearestOf(models: readonly string[]): string | undefined {
  const names = [...new Set(models)];
  if (names.length <= 1) return names[0];
  if (names.length > MAX_COMPARED) return UNREADABLE_MODEL;
  const service: Service = { tier: undefined, region: undefined, now: Date.now() };
  const priceOf = (name: string): number => {
    const model = canonicalModel(name);
    const tariff = findTariff(model, undefined, service) ?? findRelative(model, undefined, service)?.tariff;
    return tariff ? dearestOutputOf(tariff, 0) : Number.MAX_VALUE;
  };
  return names.map((name) => ({ name, usd: priceOf(name) })).sort((a, b) => b.usd - a.usd)[0]!.name;
}
