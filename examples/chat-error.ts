// For the browser. It reads the `error` that useChat gives for the route in hono.ts.

/** The code is `'insufficient_quota'` if a budget is spent. */
export function readChatError(error: Error): { message: string; code?: string } {
  try {
    const { message, code } = JSON.parse(error.message).error;
    return { message, code };
  } catch {
    return { message: 'Something went wrong.' };
  }
}
