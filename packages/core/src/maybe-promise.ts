/** A result that is there at once with an in-process store, and later with a remote one. */
export type MaybePromise<T> = T | Promise<T>;

/** Continues with `value`: at once, if it is not a promise. */
export function then<T, Next>(value: MaybePromise<T>, next: (value: T) => MaybePromise<Next>): MaybePromise<Next> {
  return value instanceof Promise ? value.then(next) : next(value);
}
