import type { Config } from './config.js';
import { configInFile } from './file.js';
import { vendorTargets } from './vendors.js';

export interface ConfigSource {
  /** The path of a YAML file. */
  readonly config?: string | undefined;
  /** Where the gateway will listen. No target may be there. */
  readonly host: string;
  readonly port: number;
}

export async function loadConfig(source: ConfigSource, env: NodeJS.ProcessEnv): Promise<Config> {
  if (source.config !== undefined) return configInFile(source.config, env, source);
  return {
    upstream: { targets: await vendorTargets(env, source) },
    proxy: {},
    limits: [],
    prices: undefined,
    maxWait: undefined,
    alerts: [],
    retentionMs: undefined,
  };
}
