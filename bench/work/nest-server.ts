/** A NestJS app with one route. Its decorators are called as functions, since the benchmarks are compiled without them. */

import type { Server } from 'node:http';
import { Controller, type DynamicModule, HttpCode, Post } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import type { RequestHandler } from 'express';
import type { Limiter } from 'tokenweir';
import { TokenweirModule } from 'tokenweir/nestjs';
import { REPLY } from '../support/replies.js';
import type { assembled } from './assembled.js';

export interface NestSetUp {
  readonly bodyLimit: number;
  /** With it the app runs on Express, and otherwise on Fastify. */
  readonly parser?: RequestHandler;
  readonly limiter?: Limiter;
  readonly key?: () => number;
  /** The limit of @nestjs/throttler, if that is used. */
  readonly throttle?: number;
  readonly assembled?: typeof assembled;
}

/** The throttler keeps each request for its whole period. A short one spares it the cost of keeping a benchmark's worth. */
const THROTTLER_PERIOD_MS = 10;

class ChatController {
  complete(): object {
    return REPLY;
  }
}
const descriptor = Object.getOwnPropertyDescriptor(ChatController.prototype, 'complete')!;
for (const decorate of [Post('v1/chat/completions'), HttpCode(200)]) {
  decorate(ChatController.prototype, 'complete', descriptor);
}
Controller()(ChatController);

export async function nestServer({ bodyLimit, parser, limiter, key, throttle, assembled }: NestSetUp): Promise<Server> {
  const root: DynamicModule = { module: class AppModule {}, controllers: [ChatController] };
  if (limiter) root.imports = [TokenweirModule.forRoot({ limiter, key })];
  if (throttle) {
    root.imports = [ThrottlerModule.forRoot([{ limit: throttle, ttl: THROTTLER_PERIOD_MS }])];
    root.providers = [{ provide: APP_GUARD, useClass: ThrottlerGuard }];
  }
  const platform = parser ? new ExpressAdapter() : new FastifyAdapter({ bodyLimit });
  const app = await NestFactory.create(root, platform, { logger: ['error'], bodyParser: false });
  if (parser) app.use(parser);
  if (assembled) {
    app.useGlobalGuards({
      async canActivate(context) {
        const [request, reply] = context.getArgs();
        await assembled(request.ip, request.body, reply.header.bind(reply));
        return true;
      },
    });
  }
  await app.init();
  if (platform instanceof FastifyAdapter) await platform.getInstance().ready();
  return app.getHttpServer();
}
