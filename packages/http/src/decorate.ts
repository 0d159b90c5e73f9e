import type { Gate } from './gate.js';

// biome-ignore lint/suspicious/noExplicitAny: a decorator has to accept a method of any signature
type Method = (this: any, ...args: any[]) => any;

/** Works as a standard decorator and under `experimentalDecorators`. */
export interface HandlerDecorator {
  <Handler extends Method>(method: Handler, context: ClassMethodDecoratorContext): Handler;
  <Handler extends Method>(
    target: object,
    name: string | symbol,
    descriptor: TypedPropertyDescriptor<Handler>,
  ): TypedPropertyDescriptor<Handler>;
}

/** What `reflect-metadata` adds to `Reflect`. */
interface MetadataApi {
  getOwnMetadataKeys?(target: object): unknown[];
  getOwnMetadata(key: unknown, target: object): unknown;
  defineMetadata(key: unknown, value: unknown, target: object): void;
}

function guard<Request, Reply>(gate: Gate<Request, Reply>, method: Method): Method {
  async function limited(this: unknown, ...args: unknown[]): Promise<unknown> {
    const found = gate.adapter.findIn?.(args);
    if (!found)
      throw new TypeError(
        `tokenweir: ${method.name}() is decorated, so it must take the request as an argument (on Fastify, the reply)`,
      );
    try {
      if (!(await gate.admit(...found))) return gate.adapter.handled?.(found[1]);
      const result = gate.proceed(found[0], () => method.apply(this, args));
      return await gate.follow(found[0], result);
    } catch (error) {
      if (!gate.adapter.forwardError?.(args, error)) throw error;
      return undefined;
    }
  }

  // Routing decorators, such as NestJS's, keep their metadata on the function.
  const reflect = Reflect as unknown as MetadataApi;
  for (const key of reflect.getOwnMetadataKeys?.(method) ?? []) {
    reflect.defineMetadata(key, reflect.getOwnMetadata(key, method), limited);
  }
  return Object.defineProperty(limited, 'name', { value: method.name });
}

export function decoratorFor<Request, Reply>(gate: Gate<Request, Reply>): HandlerDecorator {
  return ((target: unknown, _context: unknown, descriptor?: PropertyDescriptor) => {
    const method: unknown = descriptor ? descriptor.value : target;
    if (typeof method !== 'function') throw new TypeError('tokenweir: decorate() goes on a method, not on a field');
    const limited = guard(gate, method as Method);
    return descriptor ? { ...descriptor, value: limited } : limited;
  }) as HandlerDecorator;
}
