import type { Door, Plan } from '@tokenweir/core/internal';
import type { Adapter } from './adapter.js';
import type { Exchange } from './exchange.js';

let hasWarnedOfCreation = false;

/** Warns of set-ups in which the limiter runs, but limits nothing or the wrong thing. */
export class MisuseWatch {
  readonly #door: Door;
  #checkedPlan: Plan | undefined;
  #hasCheckedTrust = false;
  #isDoneWithProxies = false;

  constructor(door: Door) {
    this.#door = door;
  }

  /** No request can reach a limiter in the turn of the event loop that made it, unless that request made it. */
  checkAge(exchange: Exchange): void {
    // An injected request, which has no real socket, can.
    if (!this.#door.isNew || hasWarnedOfCreation || !exchange.hasConnection) return;
    hasWarnedOfCreation = true;
    const message =
      'A limiter was created while handling a request, so it starts empty each time and limits nothing. Create it once, at start-up.';
    this.#door.events.warn({ code: 'limiter_per_request', message });
  }

  /** Warns of limits that go by a label, in middleware that has no `labels` option. */
  checkLabels(plan: Plan): void {
    if (plan === this.#checkedPlan) return;
    this.#checkedPlan = plan;
    for (const { name, labels } of [...plan.limits, ...(plan.shadows?.limits ?? [])]) {
      if (labels.length === 0) continue;
      const message = `Limit "${name}" goes by the label "${labels[0]}", but the middleware sets no labels, so the limit cannot tell callers apart. Give the middleware a labels function.`;
      this.#door.events.warn({ code: 'label_missing', message }, name);
    }
  }

  /** Warns if the address of a request, which is its key, cannot be right behind the app's proxies. */
  checkProxies<Request, Reply>(adapter: Adapter<Request, Reply>, request: Request, exchange: Exchange): void {
    if (this.#isDoneWithProxies) return;
    if (!this.#hasCheckedTrust && adapter.trustsEveryProxy(request)) {
      this.#warn(
        'proxy_trusts_all',
        'Every proxy is trusted, so a client can get a fresh limit by changing X-Forwarded-For.',
      );
    }
    this.#hasCheckedTrust = true;
    const forwarded = exchange.requestHeader('x-forwarded-for');
    if (!forwarded) return;
    const { ip } = adapter.view(request);
    if (ip !== exchange.peerAddress || forwarded.includes(ip ?? '\0')) return;
    this.#warn(
      'proxy_not_trusted',
      'A request came with X-Forwarded-For from a proxy that is not trusted, so all its clients share one limit.',
    );
  }

  #warn(code: string, problem: string): void {
    this.#isDoneWithProxies = true;
    this.#door.events.warn({
      code,
      message: `${problem} Tell the framework which proxies to trust, by address or by count, or set the key option.`,
    });
  }
}
