import type { BaseLogger } from 'pino';
import type { Upstream } from 'tokenweir/upstream';
import type { Config } from '../config/config.js';
import { matcherFor } from '../directory/model-patterns.js';

type Target = Config['upstream']['targets'][number];
export type Format = NonNullable<Target['format']>;

/** A provider's list is asked for this often, and a failed request is repeated sooner. */
const KEEP_MS = 600_000;
const RETRY_MS = 10_000;
const TIMEOUT_MS = 5000;

/** The paths are below a target's base URL, which has a version for OpenAI's clients and none for the others. */
const LIST_PATHS: Record<Format, string> = {
  openai: '/models',
  anthropic: '/v1/models?limit=1000',
  google: '/v1beta/models?pageSize=1000',
};

interface ProviderList {
  readonly data?: { id: string }[];
  readonly models?: { name: string }[];
}

/** The models that the targets serve, as their providers list them. */
export class ModelCatalogue {
  readonly #options: Config['upstream'];
  readonly #upstream: Upstream;
  readonly #log: BaseLogger;
  /** By a target's name and a format. */
  readonly #lists = new Map<string, { readonly models: Promise<string[]>; endsAt: number }>();

  constructor(options: Config['upstream'], upstream: Upstream, log: BaseLogger) {
    this.#options = options;
    this.#upstream = upstream;
    this.#log = log;
  }

  /** The models and routes that a client of this format can reach. */
  async namesFor(format: Format): Promise<string[]> {
    const formats = new Map(this.#upstream.status().map((target) => [target.name, target.format]));
    const targets = this.#options.targets.filter(({ name }) => (formats.get(name) ?? format) === format);
    const lists = await Promise.all(targets.map((target) => this.#modelsOf(target, format)));
    const isServed = matcherFor(targets.flatMap(({ models = ['*'] }) => models));
    const routes = Object.entries(this.#options.routes ?? {}).filter(([, models]) => [models].flat().some(isServed));
    return [...new Set([...routes.map(([name]) => name), ...lists.flat()])].sort();
  }

  #modelsOf(target: Target, format: Format): Promise<string[]> {
    const { name, models = ['*'] } = target;
    const named = models.filter((model) => !model.includes('*'));
    if (named.length === models.length) return Promise.resolve(named);

    const id = `${name} ${format}`;
    const known = this.#lists.get(id);
    if (known && known.endsAt > Date.now()) return known.models;
    const onFailure = (error: Error): string[] => {
      list.endsAt = Date.now() + RETRY_MS;
      const message = `The target "${name}" did not list its models, so clients see only those in the config.`;
      this.#log.warn({ code: 'models_not_listed', reason: error.message }, message);
      return named;
    };
    const onList = (listed: string[]): string[] => [...named, ...listed.filter(matcherFor(models))];
    const list = { models: this.#ask(target, format).then(onList, onFailure), endsAt: Date.now() + KEEP_MS };
    this.#lists.set(id, list);
    return list.models;
  }

  async #ask({ baseURL }: Target, format: Format): Promise<string[]> {
    const root = baseURL.replace(format === 'openai' ? /\/+$/ : /(\/v1(beta)?)?\/*$/, '');
    const headers = format === 'anthropic' ? { 'anthropic-version': '2023-06-01' } : undefined;
    const response = await this.#upstream.fetch(root + LIST_PATHS[format], {
      headers,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (!response.ok) throw new Error(`It answered ${response.status}.`);
    const { data = [], models = [] } = (await response.json()) as ProviderList;
    return [...data.map(({ id }) => id), ...models.map(({ name }) => name.replace(/^models\//, ''))];
  }
}
