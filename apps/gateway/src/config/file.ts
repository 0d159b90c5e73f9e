/** Turns the config file into a `Config`. Each part is tried on the library, so that no mistake is left for later. */

import { createLimiter, memoryStore } from 'tokenweir';
import { type Channel, pagerDuty, slack, webhook } from 'tokenweir/monitor';
import { createUpstream } from 'tokenweir/upstream';
import type { z } from 'zod';
import type { Config } from './config.js';
import { constructed } from './library-errors.js';
import type { Blame, Mistake } from './mistake.js';
import type { ListenAddress } from './own-address.js';
import { type FileSettings, fileSchema } from './schema.js';
import { checkTargets } from './targets.js';
import { vendorTargets } from './vendors.js';
import { YamlFile } from './yaml-file.js';

/** The message of each issue is what the schema expected. */
function mistakesIn(issue: z.core.$ZodIssue): Mistake[] {
  const { path, message: expected } = issue;
  if (issue.code === 'unrecognized_keys')
    return issue.keys.map((key) => ({ path: [...path, key], complaint: `is not known. Expected ${expected}` }));
  const isMissing = issue.input === undefined;
  return [{ path, complaint: isMissing ? `is missing. Expected ${expected}` : `must be ${expected}` }];
}

function settingsIn(file: YamlFile): FileSettings {
  const { data, error } = fileSchema.safeParse(file.data ?? {}, { reportInput: true });
  if (error) throw file.blame(error.issues.flatMap(mistakesIn));
  return data;
}

function channelsOf(alerts: NonNullable<FileSettings['alerts']>, blame: Blame): Channel[] {
  return alerts.flatMap((alert, index) => {
    const make = <Options>(kind: string, options: Options | undefined, channel: (options: Options) => Channel) =>
      options === undefined ? [] : [constructed(blame, ['alerts', index, kind], () => channel(options))];
    return [
      ...make('slack', alert.slack, slack),
      ...make('pagerDuty', alert.pagerDuty, pagerDuty),
      ...make('webhook', alert.webhook, webhook),
    ];
  });
}

async function checkRoutes({ targets, routes = {} }: Config['upstream'], blame: Blame): Promise<void> {
  for (const [name, models] of Object.entries(routes)) {
    const upstreamOf = (some: readonly string[]) => () =>
      createUpstream({ targets, routes: { [name]: some }, store: memoryStore() });
    // Each model is tried alone first, since an error does not say which it is about.
    for (const [index, model] of models.entries())
      await constructed(blame, ['routes', name, index], upstreamOf([model])).close();
    await constructed(blame, [], upstreamOf(models)).close();
  }
}

async function checkProxy({ upstream: { targets }, proxy }: Config, blame: Blame): Promise<void> {
  const upstream = createUpstream({ targets, store: memoryStore() });
  try {
    for (const [option, items] of Object.entries<readonly string[]>({ ...proxy }))
      for (const [index, item] of items.entries())
        constructed(blame, ['proxy', option, index], () => upstream.proxy({ [option]: [item] }));
  } finally {
    await upstream.close();
  }
}

async function checkLimiter({ limits, prices, maxWait }: Config, blame: Blame): Promise<void> {
  await constructed(blame, [], () => createLimiter({ limits, prices, maxWait, store: memoryStore() })).close();
}

export async function configInFile(name: string, env: NodeJS.ProcessEnv, address: ListenAddress): Promise<Config> {
  const file = await YamlFile.read(name, env);
  const blame: Blame = (path, complaint) => file.blame([{ path, complaint }]);
  const { targets, routes, limits = [], prices, alerts = [], retention, maxWait, proxy = {} } = settingsIn(file);
  if (targets) await checkTargets(targets, address, blame);
  const config: Config = {
    upstream: { targets: targets ?? (await vendorTargets(env, address)), routes },
    proxy,
    limits,
    prices,
    maxWait,
    alerts: channelsOf(alerts, blame),
    retentionMs: retention,
  };
  await checkRoutes(config.upstream, blame);
  await checkLimiter(config, blame);
  await checkProxy(config, blame);
  return config;
}
