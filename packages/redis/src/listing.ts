import { within } from '@tokenweir/common';
import {
  type Account,
  type Limit,
  LimitError,
  type Period,
  type ScopedAccount,
  UNAVAILABLE,
  UNITS,
} from '@tokenweir/core/store';
import { descriptionOf, KINDS } from './batch.js';
import type { RunScript } from './client.js';
import type { ShardPipeline } from './shard-pipeline.js';

/** A client may queue a command for as long as Redis is down. */
const STEP_TIMEOUT_MS = 2000;

/** A step keeps Redis busy for about 3 ms if it reads this many accounts, or passes over this many other keys. */
const ACCOUNTS_PER_STEP = 250;
const MAX_KEYS_PER_STEP = 4000;

type Described = [
  kind: number,
  units: number,
  anchor: number | null,
  cells: number[],
  credit: Account['credit'] | null,
];

/** Gives a limit's accounts in one hash slot. It searches with `SCAN`, so admission has no index to keep. */
export async function* accountsIn(
  pipeline: ShardPipeline,
  run: RunScript,
  limit: Limit,
  scope: string | undefined,
): AsyncGenerator<ScopedAccount[]> {
  const { clock, usesServerTime } = pipeline;
  const keys = [pipeline.processesKey, pipeline.keyOf({ limit, scope: '' })];
  // `SCAN` may give a key twice.
  const seen = new Set<string>();
  let cursor = scope === undefined ? '0' : 'one';
  let keysPerStep = ACCOUNTS_PER_STEP;
  do {
    const time = usesServerTime ? '' : String(clock.now());
    const step = run(keys, [
      cursor,
      String(keysPerStep),
      scope ?? '',
      time,
      descriptionOf(limit, limit.period, clock.now()),
    ]);
    const [next, serverTime, ...texts] = (await within(STEP_TIMEOUT_MS, step.catch(fail), fail)) as string[];
    const accounts: ScopedAccount[] = [];
    for (let at = 0; at < texts.length; at += 3) {
      const [found, described, terms] = texts.slice(at, at + 3) as [string, string, string];
      if (seen.has(found)) continue;
      seen.add(found);
      accounts.push([found, accountOf(limit, JSON.parse(described), terms, clock.now() - Number(serverTime))]);
    }
    yield accounts;
    cursor = next!;
    // The limit's keys are spread evenly among the others, so each step shows how far the next can go.
    keysPerStep = Math.min(Math.ceil((keysPerStep * ACCOUNTS_PER_STEP) / (texts.length / 3 + 1)), MAX_KEYS_PER_STEP);
  } while (cursor !== '0');
}

/** The ids of an account's grants have a key of their own. */
export async function addGrantIds(
  pipeline: ShardPipeline,
  run: RunScript,
  limit: Limit,
  accounts: readonly ScopedAccount[],
): Promise<void> {
  const reads = accounts.map(async ([scope, account]) => {
    if (account.terms) account.grantIds = (await run([pipeline.grantsKeyOf({ limit, scope })], [])) as string[];
  });
  await Promise.all(reads).catch(fail);
}

/** `lead` is how far the limiter's clock is ahead of the server's. */
function accountOf(limit: Limit, [kind, set, anchor, cells, credit]: Described, terms: string, lead: number): Account {
  const units = UNITS.filter((_, index) => set & (1 << index));
  // A duration goes on from the server's reading. A calendar period goes by the date.
  const [updatedAt, onlyLogRow] = [0, cells.length - 1 - units.length];
  if (kind !== KINDS.calendar) cells[updatedAt]! += lead;
  if (kind === KINDS.sliding) cells[onlyLogRow]! += lead;
  // It is never the limit's own period object, so the account is brought into the limit's present shape.
  const period = { ...limit.period, kind: Object.keys(KINDS)[kind], anchor: anchor ?? undefined } as Period;
  return { units, period, cells, terms: terms === '' ? undefined : JSON.parse(terms), credit: credit ?? undefined };
}

function fail(cause?: unknown): never {
  throw Object.assign(new LimitError(UNAVAILABLE), { cause });
}
