/** A serverless platform may freeze a process as soon as its response has gone, before the store has heard of it. */

/** Keeps the process running until `work` has settled. */
export type WaitUntil = (work: Promise<unknown>) => unknown;

/** Where Next.js and Vercel put the context of the running request. Their own `after` and `waitUntil` look there too. */
const CONTEXTS = [Symbol.for('@next/request-context'), Symbol.for('@vercel/request-context')];

type Globals = Record<symbol, { get?(): { waitUntil?: WaitUntil } | undefined } | undefined>;

export function platformsWaitUntil(): WaitUntil | undefined {
  for (const name of CONTEXTS) {
    const context = (globalThis as Globals)[name]?.get?.();
    if (context?.waitUntil) return context.waitUntil.bind(context);
  }
  return undefined;
}

/** AWS Lambda has no `waitUntil`, so there the response itself has to wait. */
export function freezesAfterResponse(): boolean {
  return 'AWS_LAMBDA_FUNCTION_NAME' in process.env;
}
