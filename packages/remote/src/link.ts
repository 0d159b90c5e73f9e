import type { LimitEntry, Reading, Turn } from '@tokenweir/core/store';

/** A timeout is checked in this many steps. A step counts once however late it comes, so a busy process cannot trip it. */
export const TIMEOUT_STEPS = 5;

/** A process's way to one server. It has each change applied once and in order, however the connection fails. */
export interface Link {
  readonly isDown: boolean;
  /** How much the server has yet to confirm. */
  readonly backlog: number;
  /** Resolves to `undefined` if the server does not answer in time. */
  ask(
    action: 'reserve' | 'inspect',
    entries: readonly LimitEntry[],
    rank?: number,
    turn?: Turn,
  ): Promise<Reading | undefined>;
  /** `'fill'` is a charge that stops when its meter is full. */
  change(action: 'apply' | 'fill', entries: readonly LimitEntry[]): void;
  /** Resolves once everything has been confirmed, or `maxWaitMs` has passed. */
  close(maxWaitMs: number): Promise<void>;
}

export interface LinkListener {
  /** Gives an entry under its limit as that is defined now. */
  readonly upToDate: (entry: LimitEntry) => LimitEntry;
  readonly onDown: (cause: unknown) => void;
  readonly onUp: () => void;
  /** A reservation has landed after it was given up on, and belongs to nobody. */
  readonly onOrphan: (reading: Reading) => void;
}
