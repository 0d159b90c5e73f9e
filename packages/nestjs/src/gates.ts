import type { ExecutionContext } from '@nestjs/common';
import { rulesOn } from './decorators.js';
import type { Gate, RouteOptions } from './platform.js';

const SKIP: RouteOptions = { skip: true };

/** A table of values that each belong to a pair of objects. */
class PairMap<Value> {
  readonly #rows = new WeakMap<object, WeakMap<object, Value>>();

  obtain(first: object, second: object, create: () => Value): Value {
    const row = this.#rows.get(first) ?? this.#rows.set(first, new WeakMap()).get(first)!;
    return row.get(second) ?? row.set(second, create()).get(second)!;
  }
}

/** The gate of each of one app's routes. */
export class Gates {
  readonly #root: Gate;
  readonly #ofRoutes = new PairMap<Gate>();
  /** One gate for each decorator, so that the methods of a class share its limits. */
  readonly #ofRules = new PairMap<Gate>();

  constructor(root: Gate) {
    this.#root = root;
  }

  forContext(context: ExecutionContext): Gate {
    return this.forRoute(context.getClass(), context.getHandler());
  }

  forRoute(controller: object, handler: object): Gate {
    return this.#ofRoutes.obtain(controller, handler, () => {
      const rules = [...rulesOn(controller), ...rulesOn(handler)];
      // A skip holds only as the most specific rule, so a method's `@RateLimit()` overrules its class's skip.
      const stack = rules.at(-1) === false ? [SKIP] : rules.filter((rule) => rule !== false);
      return stack.reduce((outer, rule) => this.#ofRules.obtain(outer, rule, () => outer.inPlaceFor(rule)), this.#root);
    });
  }
}
