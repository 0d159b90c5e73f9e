/** Runs a route's handler behind its gate. */

import { Readable } from 'node:stream';
import { type CallHandler, HttpException, StreamableFile } from '@nestjs/common';
import { Admission, type RequestLease, refusalOf } from '@tokenweir/http';
import { from, mergeAll, Observable, of, type Subscriber } from 'rxjs';
import { type Gate, retire, type Untyped } from './platform.js';
import { holdOf } from './sse.js';

/** Gives what the handler gives, unless the request or one of its model calls is refused. The gate answers that itself. */
export function handle(gate: Gate, request: Untyped, reply: Untyped, next: CallHandler): Observable<unknown> {
  const decision = gate.admit(request, reply);
  if (decision === true) return proceed(gate, request, reply, next);
  const results = Promise.resolve(decision).then(async (isAdmitted) => {
    if (isAdmitted) return proceed(gate, request, reply, next);
    await retire(reply);
    // Nest throws if the Observable ends with no value.
    return of(undefined);
  });
  return from(results).pipe(mergeAll());
}

function proceed(gate: Gate, request: Untyped, reply: Untyped, next: CallHandler): Observable<unknown> {
  const admission = Admission.of(gate.adapter.identity(request))!;
  const hold = holdOf(request);

  async function fail(error: unknown, subscriber: Subscriber<unknown>): Promise<void> {
    if (!(await gate.answer(error, request, reply))) throw hold ? asHttpException(error) : error;
    await retire(reply);
    if (!hold) subscriber.next(undefined);
    subscriber.complete();
  }

  return new Observable((subscriber) => {
    const observer = {
      next(value: unknown): void {
        hold?.release();
        bindStream(value, admission);
        subscriber.next(value);
      },
      complete(): void {
        hold?.release();
        subscriber.complete();
      },
      error(error: unknown): void {
        hold?.cancel();
        fail(error, subscriber).catch((unanswered) => subscriber.error(unanswered));
      },
    };
    // The handler runs when it is subscribed to, and so does an Observable that it returns.
    const subscription = gate.proceed(request, () => next.handle().subscribe(observer));
    return () => {
      subscription.unsubscribe();
      if (!admission.exchange.isOver) return;
      // Nest writes nothing to a client that has left, so the response cannot show that its handler is done.
      admission.exchange.onHandlerDone();
      hold?.cancel();
    };
  });
}

/** Nest reads a returned stream after the interceptors, and a generator behind it may call a model only then. */
function bindStream(value: unknown, lease: RequestLease): void {
  const stream = value instanceof StreamableFile ? value.getStream() : value;
  if (stream instanceof Readable) stream._read = lease.bind(stream._read);
}

/** Once events have been sent, Nest shows the client an error's message only if that is an `HttpException`. */
function asHttpException(error: unknown): unknown {
  const refusal = refusalOf(error);
  return refusal ? new HttpException(refusal.message, refusal.status, { cause: error }) : error;
}
