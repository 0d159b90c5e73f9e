import { checkFields, checkType, httpUrlOf, invalid, type MaybePromise, oneOf } from '@tokenweir/common';
import type { LimitOptions } from '@tokenweir/core';
import { checkCall, compileWhen, type Door, type Plan } from '@tokenweir/core/internal';
import { canonicalModel } from '@tokenweir/llm';
import type { Dialect } from '@tokenweir/wire';
import { RetryBudget } from './failover/retry-budget.js';
import { type Host, hostAt, takesStreamOptions } from './host.js';

export interface TargetOptions {
  name: string;
  /** As you would give it to the provider's client. */
  baseURL: string;
  /** `false` for a server that needs none. A function is called for each attempt, and suits tokens that expire. */
  apiKey: string | false | undefined | (() => string | Promise<string>);
  /** Targets that have a weight share the calls for a model in proportion, and are not tried in order. */
  weight?: number;
  /** The models that it serves, where `*` stands for anything. Default `['*']`. */
  models?: readonly string[];
  /** The provider's quota. Here `by` defaults to `'all'`. */
  limits?: readonly LimitOptions[];
  /** Who hosts its models, for their prices, such as `'groq'`. It is known for the providers' own URLs. */
  provider?: string;
  /** The share that this account takes off the list's prices, such as `0.2`. */
  discount?: number;
  /** The only wire format that it speaks. It is known for the vendors' own hosts, and otherwise any is assumed. */
  format?: Dialect;
  /** `false` for a server that rejects `stream_options`. */
  askForUsage?: boolean;
}

const FIELDS = 'name baseURL apiKey weight models limits provider discount format askForUsage'.split(' ');

/** The access tokens of Microsoft Entra and of Google begin in these ways. */
const ACCESS_TOKEN = /^(eyJ|ya29\.)/;

const PLACEHOLDER =
  /^(sk-)?(|undefined|null|none|unused|dummy|todo|change[-_ ]?me|replace[-_ ]?me|placeholder|api[-_ ]?key|x{3,}|\.{3}|…|<.*>|\$\{?\w+\}?|.*\byour[-_ ].*key.*)$/i;

/** No error shows the key, nor a URL that may hold one. */
function keyOf(option: string, given: unknown): string | undefined {
  if (given === false) return undefined;
  const expected = 'a real API key, or false for a server that needs none';
  if (typeof given !== 'string') throw invalid(option, expected, given === undefined ? given : typeof given);
  const key = given.trim();
  if (PLACEHOLDER.test(key)) throw invalid(option, expected, key === '' ? '' : 'a placeholder');
  if (/[^!-~]/.test(key)) throw invalid(option, expected, 'text with spaces or other characters that no key has');
  return key;
}

function urlOf(option: string, given: unknown, allowedHosts: readonly string[] | undefined): URL {
  const url = httpUrlOf(given);
  if (!url || [...url.searchParams.keys()].some((name) => name !== 'api-version')) {
    const shown = typeof given === 'string' && URL.canParse(given) ? new URL(given).origin : given;
    throw invalid(option, "an http or https URL without credentials or a query, other than Azure's api-version", shown);
  }
  const isAllowed = (host: string): boolean =>
    host === url.hostname || host === url.host || (host.startsWith('*.') && url.hostname.endsWith(host.slice(1)));
  if (allowedHosts && !allowedHosts.some((host) => isAllowed(host.trim().toLowerCase()))) {
    throw invalid(option, `on one of the allowedHosts (${allowedHosts.join(', ')})`, url.host);
  }
  return url;
}

/** A checked provider account. */
export class Target {
  readonly name: string;
  /** The base URL has no slash at its end. */
  readonly baseURL: string;
  readonly host: Host;
  readonly weight: number | undefined;
  readonly retryBudget: RetryBudget = new RetryBudget();
  readonly provider: string | undefined;
  readonly discount: number;
  readonly dialect: Dialect | undefined;
  readonly plan: Plan;
  readonly asksForUsage: boolean;
  /** The time until which it counts as out of credit, for all its models. */
  restsUntil = 0;
  readonly #apiKey: Exclude<TargetOptions['apiKey'], false>;
  readonly #covers: ReturnType<typeof compileWhen>;
  readonly #events: Door['events'];

  constructor(options: TargetOptions, path: string, allowedHosts: readonly string[] | undefined, door: Door) {
    checkFields(path, options, FIELDS);
    const { name, models = ['*'], limits = [], format, weight, discount = 0, apiKey } = options;
    if (typeof name !== 'string' || name.trim() === '') throw invalid(`${path}.name`, 'a non-empty string', name);
    if (!Array.isArray(limits)) throw invalid(`${path}.limits`, 'a list', limits);
    checkType(`${path}.askForUsage`, options.askForUsage, 'boolean');
    const url = urlOf(`${path}.baseURL`, options.baseURL, allowedHosts);
    this.name = name;
    checkCall({ provider: options.provider });
    this.provider = options.provider;
    this.host = hostAt(url, this.provider);
    this.baseURL = this.host.baseURL;
    if (weight !== undefined && !(Number.isFinite(weight) && weight > 0))
      throw invalid(`${path}.weight`, 'a number above 0', weight);
    this.weight = weight;
    if (!(Number.isFinite(discount) && discount >= 0 && discount < 1))
      throw invalid(`${path}.discount`, 'a share from 0 and below 1, such as 0.2', discount);
    this.discount = discount;
    this.#events = door.events;
    this.dialect =
      format === undefined ? this.host.dialect : oneOf(`${path}.format`, format, ['openai', 'anthropic', 'google']);
    this.asksForUsage = options.askForUsage ?? takesStreamOptions(url);
    this.#apiKey = typeof apiKey === 'function' ? apiKey : keyOf(`${path}.apiKey`, apiKey);
    this.#covers = compileWhen(`${path}.models`, { model: models });
    this.plan = door.planFor(
      door.defineLimits(
        limits.map((limit, index) => ({ by: 'all', ...limit, name: `${name}:${limit?.name ?? index + 1}` })),
      ),
    );
  }

  serves(model: string): boolean {
    return this.#covers({ key: '', model: canonicalModel(model), labels: {} });
  }

  /** The rest of `url`, if it is under this target's base. */
  pathOf(url: string): string | undefined {
    const rest = url.slice(this.baseURL.length);
    return url.startsWith(this.baseURL) && /^([/?]|$)/.test(rest) ? rest : undefined;
  }

  /** Raised once for each spell of a trouble. A provider's own message is left out, as it may quote the key or a prompt. */
  warn(trouble: string): void {
    const message = `The target ${JSON.stringify(this.name)} ${trouble}.`;
    this.#events.warn({ code: 'upstream_failed', message }, message);
  }

  get hasKey(): boolean {
    return this.#apiKey !== undefined;
  }

  /**
   * The only way out for the key. `clientsHeader` is where the client put its own, which shows what this host expects if
   * the client was made for it.
   */
  sign(headers: Record<string, string>, dialect: Dialect, clientsHeader: string | undefined): MaybePromise<void> {
    const given = this.#apiKey;
    const write = (key: string | undefined): void => {
      if (key === undefined) return;
      const isToken = typeof given === 'function' || ACCESS_TOKEN.test(key);
      const usual = this.host.keyHeader(this.dialect ?? dialect, isToken);
      const name = isToken && usual === 'authorization' ? usual : (clientsHeader ?? usual);
      headers[name] = name === 'authorization' ? `Bearer ${key}` : key;
    };
    if (typeof given !== 'function') return write(given);
    return (async () => given())().then((key) => write(keyOf(`the result of ${this.name}'s apiKey`, key)));
  }
}
