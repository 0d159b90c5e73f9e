import { memoryStore } from 'tokenweir';
import { createUpstream } from 'tokenweir/upstream';
import type { Config } from './config.js';
import { constructed } from './library-errors.js';
import type { Blame } from './mistake.js';
import { isOwnAddress, type ListenAddress } from './own-address.js';

export type Target = Config['upstream']['targets'][number];

export async function checkTargets(targets: readonly Target[], address: ListenAddress, blame: Blame): Promise<void> {
  const upstreamOf = (some: readonly Target[]) => () => createUpstream({ targets: some, store: memoryStore() });
  for (const [index, target] of targets.entries()) {
    // Each is tried alone first, since an error in a target's limits does not name the target.
    await constructed(blame, ['targets', index], upstreamOf([target]), 'targets[0]').close();
    if (await isOwnAddress(target.baseURL, address)) {
      const complaint = "must be a provider's address, but is the gateway's own, which is only for its clients";
      throw blame(['targets', index, 'baseURL'], complaint);
    }
  }
  await constructed(blame, [], upstreamOf(targets)).close();
}
