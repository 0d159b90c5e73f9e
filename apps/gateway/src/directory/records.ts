export const PERIODS = ['month', 'week', 'day'] as const;
export const PRIORITIES = ['critical', 'high', 'normal', 'low'] as const;

/** What a key or a team may do. What is left out is not limited. */
export interface Terms {
  readonly usd?: number;
  readonly per?: (typeof PERIODS)[number];
  readonly requests?: number;
  readonly tokens?: number;
  readonly concurrency?: number;
  readonly priority?: (typeof PRIORITIES)[number];
  readonly models?: string[];
}

/** Times are ISO text. */
export interface TeamRecord extends Terms {
  readonly name: string;
  readonly createdAt: string;
}

export interface KeyRecord extends Terms {
  readonly id: string;
  /** A digest of its secret. */
  readonly hash: string;
  readonly team: string;
  readonly name?: string;
  readonly createdAt: string;
  readonly expiresAt?: string;
  readonly revokedAt?: string;
}

/** A field that is `null` is removed. */
export type Patch<Fields> = { readonly [Name in keyof Fields]?: Fields[Name] | null | undefined };

export function stateOf({ revokedAt, expiresAt }: KeyRecord): 'active' | 'expired' | 'revoked' {
  if (revokedAt) return 'revoked';
  return expiresAt && Date.parse(expiresAt) <= Date.now() ? 'expired' : 'active';
}
