import { StartError } from '../errors.js';
import type { Config } from './config.js';

export interface ConfigSource {
  /** The path of a YAML file. */
  readonly config?: string | undefined;
  /** Where the gateway will listen. No target may be there. */
  readonly host: string;
  readonly port: number;
}

export async function loadConfig(_source: ConfigSource, env: NodeJS.ProcessEnv): Promise<Config> {
  const { OPENAI_API_KEY: apiKey, OPENAI_BASE_URL: baseURL = 'https://api.openai.com/v1' } = env;
  if (!apiKey) throw new StartError('Set OPENAI_API_KEY.');
  return {
    upstream: {
      targets: [
        { name: 'openai', format: 'openai', baseURL, apiKey },
        ...(env.ANTHROPIC_API_KEY
          ? [
              {
                name: 'anthropic',
                format: 'anthropic' as const,
                baseURL: env.ANTHROPIC_BASE_URL ?? 'https://api.anthropic.com',
                apiKey: env.ANTHROPIC_API_KEY,
              },
            ]
          : []),
        ...(env.GEMINI_API_KEY
          ? [
              {
                name: 'google',
                format: 'google' as const,
                baseURL: env.GOOGLE_GEMINI_BASE_URL ?? 'https://generativelanguage.googleapis.com',
                apiKey: env.GEMINI_API_KEY,
              },
            ]
          : []),
      ],
    },
    proxy: {},
    limits: [],
    prices: undefined,
    maxWait: undefined,
    alerts: [],
    retentionMs: undefined,
  };
}
