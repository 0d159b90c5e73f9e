/** A client's mistake, which the gate answers in the provider's shape. Frameworks that catch it go by the same fields. */
export class ClientError extends Error {
  readonly status: number;
  readonly statusCode: number;
  readonly code: string;
  readonly expose = true;

  constructor(status: number, code: string, message: string) {
    super(message);
    this.status = status;
    this.statusCode = status;
    this.code = code;
  }
}
