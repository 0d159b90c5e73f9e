import type {
  CallHandler,
  ExecutionContext,
  NestInterceptor,
  OnApplicationShutdown,
  OnModuleInit,
} from '@nestjs/common';
import { type ApplicationConfig, type DiscoveryService, type HttpAdapterHost, MetadataScanner } from '@nestjs/core';
import type { Limiter } from '@tokenweir/core';
import { Gate } from '@tokenweir/http';
import type { Observable } from 'rxjs';
import { Gates } from './gates.js';
import { handle } from './handling.js';
import { adapterFor, type RateLimitOptions } from './platform.js';
import { guardStreams, isSse } from './sse.js';

interface Route {
  readonly controller: object;
  readonly handler: object;
}

function routesIn(discovery: DiscoveryService): Route[] {
  const scanner = new MetadataScanner();
  return discovery.getControllers().flatMap(({ metatype }) => {
    const controller = metatype!;
    const { prototype } = controller;
    return scanner.getAllMethodNames(prototype).map((name) => ({ controller, handler: prototype[name] }));
  });
}

/** Puts each of an app's HTTP requests through the gate of its route. */
export class TokenweirInterceptor implements NestInterceptor, OnModuleInit, OnApplicationShutdown {
  readonly #options: RateLimitOptions;
  readonly #limiter: Limiter;
  readonly #host: HttpAdapterHost;
  readonly #routes: readonly Route[];
  #gates!: Gates;

  constructor(
    options: RateLimitOptions,
    limiter: Limiter,
    host: HttpAdapterHost,
    discovery: DiscoveryService,
    config: ApplicationConfig,
  ) {
    this.#options = options;
    this.#limiter = limiter;
    this.#host = host;
    this.#routes = routesIn(discovery);
    // This puts it ahead of every `APP_INTERCEPTOR`. One that ran around it might answer a refused request a second time.
    config.addGlobalInterceptor(this);
    const streams = this.#routes.map(({ handler }) => handler).filter(isSse);
    if (streams.length > 0) config.addGlobalGuard(guardStreams(streams, (context) => this.#gates.forContext(context)));
  }

  /** The gates are made only now, because a testing module has no platform until it is initialised. */
  onModuleInit(): void {
    const adapter = adapterFor(this.#host.httpAdapter?.getType());
    this.#gates = new Gates(Gate.create(adapter, this.#options, this.#limiter));
    // A bad limit then stops the start-up, and `grant` and `remaining` know a route's limits before its first request.
    for (const { controller, handler } of this.#routes) this.#gates.forRoute(controller, handler);
  }

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    if (context.getType() !== 'http') return next.handle();
    return handle(this.#gates.forContext(context), context.getArgByIndex(0), context.getArgByIndex(1), next);
  }

  /** Nest calls this once its server has finished the open requests. */
  async onApplicationShutdown(): Promise<void> {
    if (!this.#options.limiter) await this.#limiter.close();
  }
}
