import { createParamDecorator, type ExecutionContext } from '@nestjs/common';
import { sharedSymbol } from '@tokenweir/common';
import { checkRouteOptions, type RequestLease } from '@tokenweir/http';
import type { RouteOptions, Untyped } from './platform.js';

/** What one decorator says: the options of `@RateLimit()`, or `false` for `@SkipRateLimit()`. */
export type Rule = RouteOptions | false;

const RULES = sharedSymbol('nestjs rules');

/** The rules on a method, or on a class and its base classes. The most specific is last. */
export function rulesOn(target: object): readonly Rule[] {
  return Reflect.getMetadata(RULES, target) ?? [];
}

function decoratorFor(rule: Rule): ClassDecorator & MethodDecorator {
  return (target: object, _name?: string | symbol, descriptor?: PropertyDescriptor) => {
    const decorated = descriptor?.value ?? target;
    Reflect.defineMetadata(RULES, [...rulesOn(decorated), rule], decorated);
  };
}

/** Gives a controller or one of its methods further limits, and other options in place of the module's. */
export function RateLimit<Request = Untyped, Reply = Untyped>(
  options: RouteOptions<Request, Reply>,
): ClassDecorator & MethodDecorator {
  checkRouteOptions(options);
  return decoratorFor(options);
}

/** Leaves a controller or one of its methods unlimited. */
export function SkipRateLimit(): ClassDecorator & MethodDecorator {
  return decoratorFor(false);
}

function leaseIn(_data: unknown, context: ExecutionContext): RequestLease | undefined {
  return context.getType() === 'http' ? context.switchToHttp().getRequest().tokenweir : undefined;
}

/** Gives a parameter of a controller's method the request's lease. */
export const CurrentLease: () => ParameterDecorator = createParamDecorator(leaseIn);
