export const RESETS = ['daily', 'weekly', 'monthly'] as const;

/** How long an admitted call holds its units: for a window of `perMs`, to the end of a period, or while it runs. */
export type Period =
  /** If `aligned`, units expire at the end of their bucket, and so at the same instant in every counter that has them. */
  | { readonly kind: 'rolling'; readonly perMs: number; readonly aligned: boolean }
  | {
      readonly kind: 'calendar';
      readonly resets: (typeof RESETS)[number];
      readonly timeZone: string;
      /** Only for the monthly budget of a tenant that has a billing day. A user's day comes with each call. */
      readonly renewsOn?: number | undefined;
    }
  /** Until the slot is freed. A live process renews its slots, so those of a dead process lapse after `perMs`. */
  | { readonly kind: 'concurrent'; readonly perMs: number };

/** One limit of a policy, in whole numbers. */
export interface Limit {
  /** Names the counter, as in `tokens/monthly`. It has only the unit and period, so editing a limit keeps its use. */
  readonly key: string;
  /** Shown to callers after the scope, as in `grant_1m`. */
  readonly name: string;
  /** What the limit counts: `requests`, `microusd` for money, or a unit of your own. */
  readonly unit: string;
  /** The limit's window or calendar period. */
  readonly period: Period;
  /** The most that may be used or held, in `unit`. */
  readonly size: number;
  /** What agents may hold together: the size less the reserve. */
  readonly ceiling: number;
  /** A shadow limit reports what it would refuse, and refuses nothing. */
  readonly shadow: boolean;
  /** Set on a budget of $0, which has only what credit adds to it. */
  readonly isPrepaid?: true;
  /** Set on a tally, which counts one user's use of this limit that spans users, and itself refuses nothing. */
  readonly tallyOf?: { readonly scope: SharedScope; readonly key: string };
}

/** No unit or period has a `+` in its name. It is stored, so every later release must read it. */
const RESERVED = '+reserved';

/** Names the counter of what is reserved under the limit with this key. See reservations.ts. */
export function reservedKeyOf(key: string): string {
  return key + RESERVED;
}

export function isReservedKey(key: string): boolean {
  return key.endsWith(RESERVED);
}

export type UserScope = 'grant' | 'agents' | 'user';
export type SharedScope = 'operator' | 'tenant' | 'service';
/**
 * Whose use is counted: one agent's (`grant`), that of all a user's agents (`agents`), theirs and the person's
 * (`user`), or that of many users (`operator`, `tenant` and `service`).
 */
export type Scope = UserScope | SharedScope;

export function isUserScope(scope: Scope): scope is UserScope {
  return scope === 'grant' || scope === 'agents' || scope === 'user';
}

/** The unit of messages that spend no quota, such as MCP handshakes. No policy can name it, and no header shows it. */
export const OVERHEAD_UNIT = '(overhead)';

/** A part of a whole in hundredths of a percent, so that all arithmetic is on whole numbers. */
export type BasisPoints = number;
export const WHOLE: BasisPoints = 10_000;

/** The largest limit or cost. Sums of thousands of such amounts are still exact in a double. */
export const MAX_UNITS = 1_000_000_000_000;

/** The reserve rounds up, but always leaves agents one unit, if there is one. */
export function ceilingOf(size: number, reserve: BasisPoints): number {
  return Math.max(Math.min(1, size), partOf(size, WHOLE - reserve));
}

/** The most that one grant may hold. It rounds down, but only a share of 0% gets nothing. */
export function allowanceOf(limit: Pick<Limit, 'size' | 'ceiling'>, share: BasisPoints): number {
  return share === 0 ? 0 : Math.min(limit.ceiling, Math.max(1, partOf(limit.size, share)));
}

/** 1 when all is used. A prepaid budget with no credit is full. */
export function fullnessOf(used: number, size: number): number {
  return size === 0 ? 1 : used / size;
}

/** Divides before it multiplies, since `size * part` can be too large to be exact. */
function partOf(size: number, part: BasisPoints): number {
  const rest = size % WHOLE;
  return ((size - rest) / WHOLE) * part + Math.floor((rest * part) / WHOLE);
}
