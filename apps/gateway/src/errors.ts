/** A mistake in how the gateway was started. Its message is all that the operator needs to see. */
export class StartError extends Error {}

/** A request that is answered with this status and code. */
export class RequestError extends Error {
  readonly statusCode: number;
  readonly code: string;

  constructor(statusCode: number, code: string, message: string) {
    super(message);
    this.statusCode = statusCode;
    this.code = code;
  }
}
