import { fields, items, parseJson } from '@tokenweir/llm';
import { waitOf } from './provider-headers.js';

export interface Failure {
  /**
   * - `busy`: over the quota. The model's queue pauses.
   * - `flaky`: worth another try.
   * - `broke`: out of credit, or the key is bad. Nothing on this target will work for now.
   * - `unfit`: this model or target cannot take the request, though another might.
   */
  readonly kind: 'busy' | 'flaky' | 'broke' | 'unfit';
  readonly retryAfterMs?: number | undefined;
}

const FLAKY = new Set([408, 500, 502, 503, 504, 529]);
/** The statuses whose bodies have to be read to tell. */
const DOUBTFUL = new Set([400, 401, 402, 404, 413, 429]);

const BILLING_CODE =
  /insufficient_quota|credit_balance_exhausted|usage_limit_exceeded|spend_limit_(exceeded|reached)|billing_/;
const BILLING_MESSAGE = /^(You have reached your specified|Your credit balance is too low)/;

export function mayBeFailure(status: number): boolean {
  return FLAKY.has(status) || DOUBTFUL.has(status);
}

/** Classifies a provider's error. It gives `undefined` for one that is the caller's to deal with. */
export function failureOf({ status, headers }: Response, body: string, now: number): Failure | undefined {
  const error = fields(fields(items(parseJson(body.trimStart()))[0]).error);
  const details = items(error.details).map(fields);
  const codes = [error.type, error.code, ...details.map(({ error_code }) => error_code)]
    .filter((code) => typeof code === 'string')
    .join();
  const message = typeof error.message === 'string' ? error.message : '';
  const retryDelay = details.map(({ retryDelay }) => retryDelay).find((delay) => typeof delay === 'string');
  const retryAfterMs =
    (Number(headers.get('retry-after-ms')) > 0 ? Number(headers.get('retry-after-ms')) : undefined) ??
    waitOf(headers.get('retry-after') ?? retryDelay, now);

  if (FLAKY.has(status)) return { kind: headers.get('x-should-retry') === 'false' ? 'unfit' : 'flaky', retryAfterMs };
  if (status === 402 && body.includes('in_flight_budget_exhausted')) return { kind: 'busy', retryAfterMs };
  if (status === 401 || status === 402 || BILLING_CODE.test(codes) || BILLING_MESSAGE.test(message))
    return { kind: 'broke' };
  if (status === 400) return undefined;
  const isDaily = details.some(({ violations }) =>
    items(violations).some((each) => /PerDay/.test(`${fields(each).quotaId}`)),
  );
  return status === 429 && !isDaily && !message.startsWith('Request too large')
    ? { kind: 'busy', retryAfterMs }
    : { kind: 'unfit' };
}
