import { checkFields, checkType, type Duration, invalid, oneOf, toMilliseconds, wholeNumber } from '@tokenweir/common';
import { type Clock, createLimiter, type Limiter, type LimiterOptions } from '@tokenweir/core';
import { type Door, doorOf } from '@tokenweir/core/internal';
import { canonicalModel, isObject } from '@tokenweir/llm';
import { Balancer } from './balancer.js';
import { Owners } from './owners.js';
import { AdaptiveLimiter } from './quota/adaptive-limiter.js';
import { StoredState } from './stored-state.js';
import { Target, type TargetOptions } from './target.js';
import { Transports } from './transports.js';

export interface UpstreamOptions extends Pick<LimiterOptions, 'store' | 'maxWait' | 'maxQueue' | 'prices' | 'clock'> {
  targets: readonly TargetOptions[];
  /** `'context'` has `upstream.fetch` charge the lease in the async context. By default only `fetchFor` charges one. */
  caller?: 'context';
  /** Names for models to try in order: a task, or a failover chain. */
  routes?: Readonly<Record<string, readonly string[]>>;
  /** Sends a caller's calls to the model or route `to`, once it has spent the share `at` of its budget. */
  downgrade?: { at: number; to: string };
  /** The hosts that base URLs may be on, such as `'api.openai.com'` or `'*.openai.azure.com'`. */
  allowedHosts?: readonly string[];
  /** Attempts per call, over all its targets. Default 6. */
  maxAttempts?: number;
  /** No retry begins later than this after the first attempt. Default `'60s'`. */
  deadline?: Duration;
  /** How long a provider may be silent. By default that follows the call, and applies only if it can go elsewhere. */
  attemptTimeout?: Duration;
  fetch?: typeof fetch;
}

const FIELDS =
  'targets caller routes downgrade allowedHosts maxAttempts deadline attemptTimeout fetch store maxWait maxQueue prices clock';

/** The checked options, and the state that all calls share. */
export class Settings {
  readonly limiter: Limiter;
  readonly door: Door;
  readonly clock: Clock;
  readonly adaptiveLimiter: AdaptiveLimiter;
  readonly targets: readonly Target[];
  readonly downgrade: UpstreamOptions['downgrade'];
  readonly trustsContext: boolean;
  readonly maxAttempts: number;
  readonly deadlineMs: number;
  readonly attemptTimeoutMs: number | undefined;
  readonly transports: Transports;
  /** It is there only if there are several targets. */
  readonly storedState: StoredState | undefined;
  /** All the proxies of one upstream share its accounts, and so they share this. */
  readonly owners: Owners = new Owners();
  /** It is there only if any target has a weight. */
  readonly balancer: Balancer | undefined;
  /** The routes whose names are not those of their models. */
  readonly routeTable: Map<string, readonly string[]> = new Map();
  readonly #routes = new Map<string, readonly string[]>();

  constructor(options: UpstreamOptions) {
    checkFields('options', options, FIELDS.split(' '));
    const { targets, routes = {}, downgrade, allowedHosts, store, maxWait, maxQueue, prices, clock } = options;
    if (!Array.isArray(targets) || targets.length === 0)
      throw invalid('targets', 'a list of at least one', typeof targets);
    if (allowedHosts !== undefined && !isTextList(allowedHosts))
      throw invalid('allowedHosts', 'a list of hosts', allowedHosts);
    if (!isObject(routes)) throw invalid('routes', "an object such as { classify: ['gpt-4.1-mini'] }", routes);
    checkType('fetch', options.fetch, 'function');
    if (options.caller !== undefined) oneOf('caller', options.caller, ['context']);
    this.trustsContext = options.caller !== undefined;
    this.maxAttempts = wholeNumber('maxAttempts', options.maxAttempts ?? 6, 1);
    this.deadlineMs = toMilliseconds('deadline', options.deadline ?? '60s');
    this.attemptTimeoutMs =
      options.attemptTimeout === undefined ? undefined : toMilliseconds('attemptTimeout', options.attemptTimeout);
    this.transports = new Transports(options.fetch);
    this.downgrade = downgrade;

    this.limiter = createLimiter({ limits: [], store, maxWait, maxQueue, prices, clock });
    this.door = doorOf(this.limiter);
    this.clock = this.limiter.clock;
    this.adaptiveLimiter = new AdaptiveLimiter(this.clock, { maxQueue });
    try {
      this.targets = targetsFrom(options, this.door);
      this.#addRoutes(routes);
      this.#checkDowngrade();
    } catch (error) {
      // An open store may hold a lock on its file.
      this.limiter.close().catch(() => {});
      throw error;
    }
    this.storedState = targets.length > 1 ? new StoredState() : undefined;
    this.balancer = this.targets.some(({ weight }) => weight !== undefined) ? new Balancer() : undefined;
  }

  /** The models that a name stands for, in the order to try them. */
  modelsFor(name: string): readonly string[] {
    return this.#routes.get(canonicalModel(name)) ?? [name];
  }

  #addRoutes(routes: NonNullable<UpstreamOptions['routes']>): void {
    for (const [name, models] of Object.entries(routes)) {
      if (!isTextList(models)) throw invalid(`routes['${name}']`, 'a list of at least one model', models);
      for (const model of models) this.#checkServed(`each model of routes['${name}']`, model);
      const route = canonicalModel(name);
      this.#routes.set(route, models);
      if (!models.some((model) => canonicalModel(model) === route)) this.routeTable.set(route, models);
    }
  }

  #checkDowngrade(): void {
    const { downgrade } = this;
    if (downgrade === undefined) return;
    checkFields('downgrade', downgrade, ['at', 'to']);
    if (!(downgrade.at > 0 && downgrade.at <= 1))
      throw invalid('downgrade.at', 'a share above 0 and up to 1', downgrade.at);
    if (typeof downgrade.to !== 'string') throw invalid('downgrade.to', 'a model or a route', downgrade.to);
    for (const model of this.modelsFor(downgrade.to)) this.#checkServed('downgrade.to', model);
  }

  #checkServed(option: string, model: string): void {
    if (!this.targets.some((target) => target.serves(model)))
      throw invalid(option, 'served by one of the targets', model);
  }
}

function targetsFrom({ targets, allowedHosts }: UpstreamOptions, door: Door): Target[] {
  return targets.map((target, index) => {
    const isTaken = targets.findIndex((other) => other?.name === target?.name) < index;
    if (isTaken) throw invalid(`targets[${index}].name`, 'different from the names of the other targets', target.name);
    return new Target(target, `targets[${index}]`, allowedHosts, door);
  });
}

function isTextList(value: unknown): value is string[] {
  return Array.isArray(value) && value.length > 0 && value.every((item) => typeof item === 'string');
}
