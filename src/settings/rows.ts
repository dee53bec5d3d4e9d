// The rows that a settings store keeps for each user. What they mean for a call is in users/choices.ts.

import { getOrInsert } from '../common/get-or-insert.ts';
import type { BasisPoints, Limit, Scope } from '../model/limit.ts';
import { DAY_MS } from '../model/period.ts';
import type { Amounts, Cost } from '../policy/cost.ts';

/** A user in one tenant, or in none. Each account has its own counters and its own rows. */
export interface Account {
  readonly user: string;
  readonly tenant?: string | undefined;
}

/** What was chosen for one agent. This is a stored format, which every later release must read. */
export type ChoiceValue =
  /** With no `share`, it is a reset to `initialShare`, the user's default share at the time. */
  | {
      readonly kind: 'share';
      readonly share?: BasisPoints | undefined;
      readonly initialShare?: BasisPoints | undefined;
    }
  /** A reset that only ever lowers the agent's share. `planShare` is the plan's `agentShare` at the time. */
  | { readonly kind: 'lower'; readonly planShare: BasisPoints; readonly initialShare?: BasisPoints | undefined }
  /** The agent has been told to wait for approval, and goes on waiting whatever its plan later says. */
  | { readonly kind: 'wait' }
  | { readonly kind: 'pause'; readonly paused: boolean }
  | { readonly kind: 'nickname'; readonly nickname?: string | undefined }
  | { readonly kind: 'revoke'; readonly revoked: boolean };

export type Choice = ChoiceValue & {
  /** Above that of every earlier choice for this user and agent, in any tenant. No clock is involved. */
  readonly order: number;
  /** It was made by the administrator of the row's tenant. */
  readonly byAdministrator?: true | undefined;
};

/** What is fixed when an agent first appears in an account. */
export interface Origin {
  readonly firstSeen: number;
  /** The user's default share at the time, if they had set any. It applies until they choose a share. */
  readonly initialShare: BasisPoints | undefined;
  /** The agent came after the day's ten new ones. All such agents share one allowance, until their shares are set. */
  readonly surplus: boolean;
}

/** What an agent's latest call said about it. */
export interface LastCall {
  readonly lastSeen: number | undefined;
  readonly name: string | undefined;
  readonly operator: string | undefined;
  readonly plan: string | undefined;
  readonly lastRefusal?: LastRefusal | undefined;
}

/** The limit that last refused an agent. It is kept when later calls pass, as after a burst. This is a stored format. */
export interface LastRefusal {
  /** Whose use filled the limit. */
  readonly scope: Scope;
  /** The limit that refused. */
  readonly limit: Pick<Limit, 'name' | 'unit' | 'period'>;
  /** The first of a run of refusals by this limit, at most a minute apart, in Unix milliseconds. */
  readonly since: number;
  /** The latest of those refusals. */
  readonly at: number;
}

/** The latest call that a limit refused, with all that is needed to judge it again. This is a stored format. */
export interface RefusedCall {
  /** When the first call was refused since one last passed. */
  readonly since: number;
  readonly cost: Cost;
  readonly upTo?: Amounts | undefined;
  readonly reports?: readonly string[] | undefined;
  readonly overhead: number;
  readonly slots: number;
  readonly isHold: boolean;
  readonly isMetered: boolean;
  readonly isPaid: boolean;
}

/** How a run of calls ended. Calls that cost nothing and pass, or that no limit judges, leave it as it is. */
export interface Outcomes {
  /** Whether one of them passed, which ends any earlier refusal. It is not stored. */
  readonly hasPassed?: boolean | undefined;
  readonly refusedCall?: RefusedCall | undefined;
}

export interface GrantRow extends Account, Origin, LastCall, Outcomes {
  readonly agent: string;
  /** The choices made in this account, oldest first: the latest of each kind, and an administrator's beside them. */
  readonly choices: readonly Choice[];
}

/** The plan that a person's or a machine's latest call named, if any. An agent's is in its `GrantRow`. */
export interface PlanRow extends Account {
  readonly plan: string | undefined;
  readonly lastSeen: number;
}

/** The share for agents that have not appeared yet. With no `share`, the user went back to the plan's. */
export interface DefaultRow extends Account {
  readonly share: BasisPoints | undefined;
  /** Above that of the user's earlier defaults, in any tenant. */
  readonly order: number;
}

/** One user's rows, in every tenant and in none. */
export interface UserRows {
  readonly defaults: readonly DefaultRow[];
  readonly grants: readonly GrantRow[];
}

/** Asks for a user's rows. With `agents`, it leaves out the grants of all others, of which there may be thousands. */
export interface RowQuery {
  readonly user: string;
  readonly agents?: readonly string[] | undefined;
}

/** How long a grant that the user never changed is kept after its last call. */
export const RETENTION_MS = 30 * DAY_MS;

/** Whether a row counts as gone. A store may delete it at any time. */
export function hasExpired({ choices, firstSeen, lastSeen = firstSeen }: GrantRow, now: number): boolean {
  const isByCall = (choice: Choice): boolean => choice.kind === 'wait' || (choice.kind === 'revoke' && !choice.revoked);
  return lastSeen <= now - RETENTION_MS && choices.every(isByCall);
}

/** `row` with the latest call of `other`, if that is the later one. An absent name or last refusal keeps the old one. */
export function withLastCall(row: GrantRow, other: LastCall & Outcomes): GrantRow {
  const { lastSeen = -1, name = row.name, operator, plan, lastRefusal = row.lastRefusal } = other;
  if (lastSeen < (row.lastSeen ?? 0)) return row;
  return { ...row, lastSeen, name, operator, plan, lastRefusal, refusedCall: refusedAfter(row.refusedCall, other) };
}

/** The refusal that stands once `later` calls have followed the `earlier` refusal. */
export function refusedAfter(earlier: RefusedCall | undefined, later: Outcomes | undefined): RefusedCall | undefined {
  if (later?.hasPassed || earlier === undefined) return later?.refusedCall;
  return later?.refusedCall
    ? { ...later.refusedCall, since: Math.min(earlier.since, later.refusedCall.since) }
    : earlier;
}

export function groupByUser<Row extends Account>(rows: readonly Row[]): Map<string, Row[]> {
  const byUser = new Map<string, Row[]>();
  for (const row of rows) getOrInsert(byUser, row.user, () => []).push(row);
  return byUser;
}

/** The rows, with `row` in place of its earlier version. If it is a grant, they must be of that agent. */
export function withRow({ defaults, grants }: UserRows, row: GrantRow | DefaultRow): UserRows {
  const isOther = ({ tenant }: Account): boolean => tenant !== row.tenant;
  return 'agent' in row
    ? { defaults, grants: [...grants.filter(isOther), row] }
    : { defaults: [...defaults.filter(isOther), row], grants };
}

export function nextOrder(earlier: readonly { readonly order: number }[]): number {
  return 1 + earlier.reduce((last, { order }) => Math.max(last, order), 0);
}
