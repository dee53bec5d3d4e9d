// What a user's stored rows mean for a call, and how a change alters them. Memory and SQL both go by this.
//
// Of the choices that apply to a call, the latest wins. A call in a tenant is subject to the choices made in that tenant
// or in none. A call with no tenant is subject to all of the user's choices. An administrator's apply only in their tenant.

import { getOrInsert } from '../common/get-or-insert.ts';
import { compareText } from '../model/bisect.ts';
import type { BasisPoints } from '../model/limit.ts';
import {
  type Account,
  type Choice,
  type ChoiceValue,
  type DefaultRow,
  type GrantRow,
  hasExpired,
  type LastCall,
  nextOrder,
  type Origin,
  type UserRows,
} from '../settings/rows.ts';

/** What an agent's origin and its user's choices come to. */
export interface GrantState extends Origin {
  readonly share: BasisPoints | undefined;
  readonly paused: boolean;
  readonly nickname: string | undefined;
  /** The grant is left off the user's list, until its agent calls again or is given a share. */
  readonly revoked: boolean;
}

/** What the rows say of one agent in one account. */
export interface AgentRows {
  /** The account's own row. */
  readonly own: GrantRow | undefined;
  /** `own` or else, in a tenant, the row with no tenant. Without one, the agent is new to the account. */
  readonly listed: GrantRow | undefined;
  /** Those that apply, oldest first. */
  readonly choices: readonly Choice[];
}

export type SettingChange =
  | { readonly kind: 'default-share'; readonly share: BasisPoints | undefined }
  | ({ readonly agent: string; readonly byAdministrator?: true } & GrantChange);

type GrantChange =
  /** With no share, the grant goes back to the user's present default. */
  | { readonly kind: 'share'; readonly share: BasisPoints | undefined }
  /** An administrator's is refused if the grant `isPausedByOthers`, and their resume only takes back their own pause. */
  | { readonly kind: 'pause'; readonly paused: boolean }
  | { readonly kind: 'nickname'; readonly nickname: string | undefined }
  /** `surplus` is for a grant that the process which admitted it has yet to store. */
  | { readonly kind: 'revoke'; readonly planShare: BasisPoints; readonly surplus: boolean }
  /** The agent of a revoked grant has called again. */
  | { readonly kind: 'return' }
  /** The agent has been told to wait for approval, since its plan gives it 0%. */
  | { readonly kind: 'wait' };

export const NO_ROWS: AgentRows = { own: undefined, listed: undefined, choices: [] };
const NO_CALL: LastCall = { lastSeen: undefined, name: undefined, operator: undefined, plan: undefined };

/** The grant's share, before its operator's cap is applied. `planShare` is the plan's `agentShare`. */
export function shareOf(grant: Partial<GrantState>, planShare: BasisPoints): BasisPoints {
  return grant.share ?? grant.initialShare ?? planShare;
}

/** A share that the user has set to 0% is a pause by another name. */
export function isPaused({ paused, share }: Partial<GrantState>): boolean {
  return paused === true || share === 0;
}

export function defaultShareOf({ tenant }: Account, { defaults }: UserRows): BasisPoints | undefined {
  return rowsSeenIn(tenant, defaults).sort(byOrder).at(-1)?.share;
}

export function rowsByAgent({ tenant }: Account, { grants }: UserRows, now: number): Map<string, AgentRows> {
  const byAgent = new Map<string, { -readonly [Key in keyof AgentRows]: AgentRows[Key] }>();
  for (const row of rowsSeenIn(tenant, grants)) {
    if (hasExpired(row, now)) continue;
    const found = getOrInsert(byAgent, row.agent, () => ({ ...NO_ROWS }));
    const isOwn = row.tenant === tenant;
    if (isOwn) found.own = row;
    if (isOwn || row.tenant === undefined) found.listed = row;
    // A wait is the account's own too, since the user may be on another plan in each tenant. An agent that comes to a
    // tenant while it waits with no tenant goes on waiting, as it keeps its `initialShare`.
    const applying = row.choices.filter((choice) => isOwn || !(choice.byAdministrator || choice.kind === 'wait'));
    found.choices = [...found.choices, ...applying].sort(byOrder);
  }
  return byAgent;
}

export function stateOf({ firstSeen, initialShare, surplus }: Origin, choices: readonly Choice[]): GrantState {
  const start = {
    firstSeen,
    initialShare,
    surplus,
    share: undefined,
    paused: false,
    nickname: undefined,
    revoked: false,
  };
  return choices.reduce(withChoice, start);
}

/** Whether the agent would be paused without the choices of the tenant's administrators. */
export function isPausedByOthers({ choices }: AgentRows): boolean {
  const latest = choices.findLast(({ kind, byAdministrator }) => kind === 'pause' && !byAdministrator);
  return latest?.kind === 'pause' && latest.paused;
}

/** The row to store for a change, or nothing if the change is refused or has nothing to do. */
export function rowAfter(
  change: SettingChange,
  account: Account,
  rows: UserRows,
  now: number,
): GrantRow | DefaultRow | undefined {
  const { user, tenant } = account;
  if (change.kind === 'default-share') return { user, tenant, share: change.share, order: nextOrder(rows.defaults) };

  const { agent, byAdministrator } = change;
  const found = rowsByAgent(account, rows, now).get(agent) ?? NO_ROWS;
  const defaultShare = defaultShareOf(account, rows);
  const origin = { firstSeen: now, initialShare: defaultShare, surplus: change.kind === 'revoke' && change.surplus };
  const called = change.kind === 'return' || change.kind === 'wait' ? { lastSeen: now } : {};
  const row = found.own ?? {
    ...(found.listed ?? { ...origin, ...NO_CALL }),
    ...called,
    refusedCall: undefined,
    lastRefusal: undefined,
    user,
    tenant,
    agent,
    choices: [],
  };
  const values = choicesFor(change, found, stateOf(row, found.choices), defaultShare);
  if (values === undefined) return undefined;

  const isReplaced = (old: Choice): boolean =>
    old.byAdministrator === byAdministrator &&
    (old.kind === change.kind || values.some(({ kind }) => kind === old.kind));
  const order = nextOrder(rows.grants.flatMap(({ choices }) => choices));
  const added = values.map((value) => ({ ...value, order, byAdministrator }));
  // The row's own columns follow its choices, since a process of version 0.2 reads only those.
  const { initialShare, surplus } = stateOf(row, added);
  return { ...row, initialShare, surplus, choices: [...row.choices.filter((old) => !isReplaced(old)), ...added] };
}

function choicesFor(
  change: SettingChange & GrantChange,
  found: AgentRows,
  before: GrantState,
  initialShare: BasisPoints | undefined,
): ChoiceValue[] | undefined {
  switch (change.kind) {
    case 'share':
      return [{ kind: 'share', share: change.share, initialShare }];
    case 'nickname':
      return [{ kind: 'nickname', nickname: change.nickname }];
    case 'pause':
      if (change.byAdministrator && isPausedByOthers(found)) return undefined;
      return change.byAdministrator && !change.paused ? [] : [{ kind: 'pause', paused: change.paused }];
    case 'revoke': {
      // Should the agent call again, it has no more than before, and no more than a new agent.
      const lower = { kind: 'lower', planShare: change.planShare, initialShare } as const;
      return [...(isAbove(before, lower) ? [lower] : []), { kind: 'revoke', revoked: true }];
    }
    // A call leads to these two. Since then, the user may have been erased or have given the agent a share.
    case 'return':
      return found.listed && [{ kind: 'revoke', revoked: false }];
    case 'wait':
      return found.listed && (before.share ?? before.initialShare) === undefined ? [{ kind: 'wait' }] : undefined;
  }
}

function withChoice(state: GrantState, choice: Choice): GrantState {
  switch (choice.kind) {
    case 'share':
      return { ...state, share: choice.share, initialShare: choice.initialShare, surplus: false, revoked: false };
    case 'lower':
      return isAbove(state, choice) ? { ...state, share: undefined, initialShare: choice.initialShare } : state;
    case 'wait':
      return { ...state, initialShare: 0 };
    case 'pause':
      return { ...state, paused: choice.paused };
    case 'nickname':
      return { ...state, nickname: choice.nickname };
    case 'revoke':
      return { ...state, revoked: choice.revoked };
  }
}

function isAbove(state: GrantState, { planShare, initialShare }: ChoiceValue & { kind: 'lower' }): boolean {
  return shareOf(state, planShare) > (initialShare ?? planShare);
}

/**
 * The rows that apply in `tenant`, with the account's own rows last. So those win among the choices that version 0.2
 * stored, which all have the same `order`.
 */
export function rowsSeenIn<Row extends Account>(tenant: string | undefined, rows: readonly Row[]): Row[] {
  return rows
    .filter((row) => tenant === undefined || (row.tenant ?? tenant) === tenant)
    .sort((a, b) => Number(a.tenant === tenant) - Number(b.tenant === tenant) || compareText(a.tenant, b.tenant));
}

function byOrder(a: { readonly order: number }, b: { readonly order: number }): number {
  return a.order - b.order;
}
