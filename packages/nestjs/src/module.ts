import { ConfigurableModuleBuilder, type ConfigurableModuleCls, type DynamicModule } from '@nestjs/common';
import { ApplicationConfig, DiscoveryModule, DiscoveryService, HttpAdapterHost } from '@nestjs/core';
import { Limiter } from '@tokenweir/core/internal';
import { limiterFrom } from '@tokenweir/http';
import { TokenweirInterceptor } from './interceptor.js';
import type { RateLimitOptions } from './platform.js';

const OPTIONS = Symbol('tokenweir options');

/** Adds the limiter and the interceptor to the module that `forRoot` or `forRootAsync` gives. */
function withProviders({ imports = [], providers = [], ...definition }: DynamicModule): DynamicModule {
  const limiter = { provide: Limiter, inject: [OPTIONS], useFactory: limiterFrom };
  const interceptor = {
    provide: TokenweirInterceptor,
    inject: [OPTIONS, Limiter, HttpAdapterHost, DiscoveryService, ApplicationConfig],
    useFactory: (...parts: ConstructorParameters<typeof TokenweirInterceptor>) => new TokenweirInterceptor(...parts),
  };
  return {
    ...definition,
    global: true,
    imports: [...imports, DiscoveryModule],
    providers: [...providers, limiter, interceptor],
    exports: [Limiter],
  };
}

const ConfigurableModule: ConfigurableModuleCls<RateLimitOptions, 'forRoot', 'create'> =
  new ConfigurableModuleBuilder<RateLimitOptions>({ optionsInjectionToken: OPTIONS })
    .setClassMethodName('forRoot')
    .setExtras({}, withProviders)
    .build().ConfigurableModuleClass;

/**
 * Limits every HTTP route of a NestJS app, and lets any provider inject the `Limiter`.
 *
 * @example
 * TokenweirModule.forRoot({ limits: [{ requests: 60, tokens: 40_000 }], key: (req) => req.user?.id })
 */
export class TokenweirModule extends ConfigurableModule {}
