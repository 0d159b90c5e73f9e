import { canonicalModel, DEFAULT_MODEL, type Pricing, UNREADABLE_MODEL } from '@tokenweir/llm';
import type { Caller } from '../call.js';
import type { CallFacts } from '../call-facts.js';
import type { Limit } from '../limits/limit.js';
import type { ModelPattern } from '../limits/models.js';
import { checkSpelling } from '../limits/spelling.js';
import { type Refusal, refusal } from '../refusal.js';
import { modelsOfRoute } from './routes.js';

/** A message lists this many of the allowed models. */
const MAX_SHOWN = 20;

/** A limit that has `models`. */
export interface ModelRule {
  readonly limit: Limit;
  /** Who it takes the caller for, if that is not who the call says. */
  readonly caller: Caller | undefined;
}

/** A limit that does not allow a model, and what it does allow that caller. */
interface Objection {
  readonly limit: Limit;
  readonly allowed: readonly ModelPattern[];
  readonly model: string;
  readonly isRoute: boolean;
}

/** Says which models the limits of a plan allow. It never asks a store. It throws if a `models` function does. */
export class ModelRules {
  readonly #rules: readonly ModelRule[];

  constructor(rules: readonly ModelRule[]) {
    this.#rules = rules;
  }

  /** The rules of one of its limits alone. */
  of(limit: Limit): ModelRules {
    return new ModelRules(this.#rules.filter((rule) => rule.limit === limit));
  }

  allows(caller: Caller, model: string, pricing: Pricing): boolean {
    return this.#objectionTo(caller, model, pricing) === undefined;
  }

  /** The refusal for a call, unless every model that it names is allowed. */
  refusalOf({ caller, modelId, hints, pricing }: CallFacts): Refusal | undefined {
    let objection = modelId === undefined ? undefined : this.#objectionTo(caller, modelId, pricing);
    for (const other of hints.otherModels) objection ??= this.#objectionToModel(caller, other, pricing);
    return objection && refusal('model_not_allowed', explain(objection), objection.limit.name, Infinity);
  }

  /** A route can be used if any of its models can, since failover skips the others. */
  #objectionTo(caller: Caller, name: string, pricing: Pricing): Objection | undefined {
    const route = modelsOfRoute(name, pricing);
    if (!route) return this.#objectionToModel(caller, canonicalModel(name), pricing);
    const objections = route.map((model) => this.#objectionToModel(caller, canonicalModel(model), pricing));
    return objections.includes(undefined)
      ? undefined
      : { ...objections[0]!, model: canonicalModel(name), isRoute: true };
  }

  /** `model` is a canonical name. */
  #objectionToModel(given: Caller, model: string, pricing: Pricing): Objection | undefined {
    for (const { limit, caller: earlier } of this.#rules) {
      const { key, labels } = earlier ?? given;
      const caller = { key, model, labels };
      if (limit.labels.length > 0) checkSpelling(limit, labels);
      if (limit.covers?.(caller) === false) continue;
      const allowed = limit.modelsFor!(caller);
      if (!isAmong(allowed, model, pricing)) return { limit, allowed, model, isRoute: false };
    }
    return undefined;
  }
}

/** The name of a route stands for all its models. */
function isAmong(patterns: readonly ModelPattern[], model: string, pricing: Pricing): boolean {
  return (
    patterns.some(({ matches }) => matches(model)) ||
    patterns.some(({ text }) => modelsOfRoute(text, pricing)?.some((each) => canonicalModel(each) === model))
  );
}

function explain(objection: Objection): string {
  const { limit, allowed } = objection;
  const shown = allowed.slice(0, MAX_SHOWN).map(({ text }) => text);
  const rest = allowed.length > MAX_SHOWN ? ` and ${allowed.length - MAX_SHOWN} more` : '';
  const list = allowed.length === 0 ? 'no models' : `only ${shown.join(', ')}${rest}`;
  return `${problemOf(objection)} Limit "${limit.name}" allows ${list}.`;
}

function problemOf({ model, isRoute }: Objection): string {
  if (model === UNREADABLE_MODEL)
    return 'The request may be for any model, as its JSON is invalid or it names too many.';
  if (model === DEFAULT_MODEL) return 'The request leaves the choice of a model or a fallback to the provider.';
  const name = JSON.stringify(model);
  return isRoute ? `No model of the route ${name} is allowed.` : `The model ${name} is not allowed.`;
}
