import { dashboard } from 'tokenweir/monitor';
import { onTestFinished } from 'vitest';

/** A dashboard that is closed when the test ends. `view` gives the data that its page would get. */
export function watch(limiter, options = {}) {
  const handler = dashboard(limiter, { authorize: () => true, ...options });
  onTestFinished(handler.close);
  async function view(data = '', parameters = {}) {
    const headers = { 'x-tokenweir-view': String(new URLSearchParams(parameters)) };
    return (await handler(new Request(`http://127.0.0.1/?data=${data}`, { headers }))).json();
  }
  return { handler, view };
}
