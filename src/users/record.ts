// All that this process knows of one account: its choices, its grants with their compiled limits, its counters, and the
// counts that have yet to be written for reports. A call finds it with one look-up.

import type { Counters, UserHandle } from '../counters/counters.ts';
import type { BasisPoints } from '../model/limit.ts';
import { DAY_MS, HOUR_MS } from '../model/period.ts';
import { userKey } from '../policy/caller.ts';
import type { Peak } from '../settings/demand/store.ts';
import {
  type Account,
  type Choice,
  type GrantRow,
  type LastCall,
  type LastRefusal,
  type Origin,
  type Outcomes,
  type PlanRow,
  type RefusedCall,
  refusedAfter,
  type UserRows,
} from '../settings/rows.ts';
import type { Batch } from '../settings/store.ts';
import { defaultShareOf, type GrantState, isPaused, NO_ROWS, rowsByAgent, stateOf } from './choices.ts';
import type { CompiledLimits } from './compiler.ts';
import { Counts } from './counts.ts';
import { classifyNewGrant, countsAsNew } from './new-grants.ts';
import type { Unwritten } from './writer.ts';

/** Stands in reports for agents that were refused before they had a grant, so that made-up ids cannot fill them. */
export const UNLISTED = '(unlisted)';

/** Up to so many grants, a search of the list is as quick as a map, and far smaller. */
const MAX_UNINDEXED = 16;
export const PASSED: Outcomes = { hasPassed: true };
const NO_VERSION = -1;
const COMPILED_FROM = ['share', 'initialShare', 'paused', 'revoked'] as const;

/** The person, a machine or an agent, with the limits of their last call. */
export class CallerRecord extends Counts {
  compiled: CompiledLimits | undefined = undefined;
  /** The `version` of the adjustments for which `compiled` holds. */
  version = NO_VERSION;
  /** When in `hour` it last called, or -1 if it never has. Unlike a whole time, this fits in a small integer. */
  msIntoHour = -1;
  hasUnwrittenCall = false;
  /** Of the calls that have not been written. Only a grant's are stored. */
  outcomes: Outcomes | undefined = undefined;

  get lastSeen(): number | undefined {
    return this.msIntoHour < 0 ? undefined : this.hour * HOUR_MS + this.msIntoHour;
  }
}

export class GrantRecord extends CallerRecord implements GrantState, LastCall {
  declare readonly agent: string;
  next: GrantRecord | undefined = undefined;
  name: string | undefined = undefined;
  plan: string | undefined = undefined;
  /** False for a new grant, until its row has been written. */
  isStored = true;
  firstSeen = 0;
  initialShare: BasisPoints | undefined = undefined;
  surplus = false;
  share: BasisPoints | undefined = undefined;
  paused = false;
  nickname: string | undefined = undefined;
  revoked = false;
  /** The refusal that stood before `outcomes`. */
  refusedBefore: RefusedCall | undefined = undefined;
  lastRefusal: LastRefusal | undefined = undefined;

  get refusedCall(): RefusedCall | undefined {
    return refusedAfter(this.refusedBefore, this.outcomes);
  }

  /** If that changes what the agent may do, its next call compiles its limits again. */
  setState(state: Partial<GrantState>): void {
    if (COMPILED_FROM.some((field) => field in state && state[field] !== this[field])) this.version = NO_VERSION;
    Object.assign(this, state);
  }
}

/** What few accounts need. */
interface Extras {
  grantsByAgent?: Map<string, GrantRecord>;
  /** With no tenant: the choices that were made in tenants for agents that have not called here. */
  choicesElsewhere?: Map<string, readonly Choice[]>;
  /** Unless a grant changes, new agents are refused until then. So a made-up id costs no search. */
  refusesUntil?: number;
  /** Counts of an earlier hour or another operator, and those of agents with no grant. */
  otherCounts?: Counts[] | undefined;
  /** By day and limit. */
  peaks?: Map<string, Peak> | undefined;
}

export class UserRecord implements Account, Unwritten {
  readonly user: string;
  readonly tenant: string | undefined;
  /** As `userKey` spells it. */
  readonly key: string;
  /** Whether its choices and grants have been read. The person's calls do not need them. */
  isLoaded = false;
  isQueued = false;
  /** The serial number of the last batch that took its changes, and whether that batch is still on its way. */
  lastBatch = 0;
  isBeingWritten = false;
  /** Once it has left its table, a call or a hold must look its account up again. */
  isDropped = false;
  /** A linked list, which is smaller than an array and quicker to search when short. */
  private firstGrant: GrantRecord | undefined = undefined;
  private counters: UserHandle | undefined = undefined;
  private store: Counters | undefined = undefined;
  /** The person, or the machine whose account this is. */
  private ownCaller: CallerRecord | undefined = undefined;
  defaultShare: BasisPoints | undefined = undefined;
  /** How many of its grants have no row yet. */
  newGrants = 0;
  /** When it was last read or written. */
  usedAt: number;
  private extras: Extras | undefined = undefined;

  /** The user's id must be canonical. Unknown callers are counted together, as the user with the empty id. */
  constructor({ user, tenant }: Account, now: number) {
    this.user = user;
    this.tenant = tenant;
    this.key = userKey(this);
    this.usedAt = now;
  }

  get owner(): CallerRecord {
    this.ownCaller ??= new CallerRecord(undefined, undefined, 0);
    return this.ownCaller;
  }

  /** The plan of the person's or the machine's latest call in this process. Nothing under a policy with no plans. */
  get ownPlan(): PlanRow | undefined {
    const { user, tenant, ownCaller: { compiled, lastSeen } = {} } = this;
    if (!compiled?.policy.plans.size || lastSeen === undefined || user === '') return undefined;
    return { user, tenant, plan: compiled.fields.plan, lastSeen };
  }

  get grants(): GrantRecord[] {
    const grants: GrantRecord[] = [];
    for (let grant = this.firstGrant; grant !== undefined; grant = grant.next) grants.push(grant);
    return grants;
  }

  find(agent: string): GrantRecord | undefined {
    const index = this.extras?.grantsByAgent;
    if (index !== undefined) return index.get(agent);
    let grant = this.firstGrant;
    while (grant !== undefined && grant.agent !== agent) grant = grant.next;
    return grant;
  }

  /** Whether the user has paused this agent, which needs no grant in this account for that. */
  hasPaused(agent: string): boolean {
    const choices = this.extras?.choicesElsewhere?.get(agent) ?? [];
    return isPaused(this.find(agent) ?? stateOf({ firstSeen: 0, initialShare: undefined, surplus: false }, choices));
  }

  /** The store keeps them for as long as their use lasts, which may be more or less than this record's life. */
  countersIn(store: Counters): UserHandle {
    if (this.counters === undefined || this.counters.isDropped || this.store !== store) {
      this.counters = store.open(this.key);
      this.store = store;
    }
    return this.counters;
  }

  prefetchCounters(): void {
    this.counters?.prefetch();
  }

  /** What an agent that `find` does not know would get, or nothing if the day has had too many new agents. */
  stateOfNewAgent(agent: string, now: number, inherited?: Origin): GrantState | undefined {
    const choices = this.extras?.choicesElsewhere?.get(agent) ?? [];
    const isApproved = inherited !== undefined || choices.some(({ kind }) => kind === 'share');
    if (!isApproved && now < (this.extras?.refusesUntil ?? 0)) return undefined;
    const recent = isApproved ? [] : this.grants.filter((grant) => countsAsNew(grant, now));
    const kind = classifyNewGrant(recent, now);
    const origin = { firstSeen: now, initialShare: this.defaultShare, surplus: kind === 'surplus' };
    if (kind !== 'refused') return stateOf(inherited ?? origin, choices);
    this.more.refusesUntil = DAY_MS + recent.reduce((first, { firstSeen }) => Math.min(first, firstSeen), now);
    return undefined;
  }

  addNewGrant(agent: string, state: GrantState): GrantRecord {
    const grant = this.addGrant(agent);
    grant.setState(state);
    grant.isStored = false;
    this.newGrants++;
    return grant;
  }

  markStored(agent: string): void {
    const grant = this.find(agent);
    if (grant === undefined || grant.isStored) return;
    grant.isStored = true;
    this.newGrants--;
  }

  /**
   * Takes on what the store has: all of it, or only that of `agents`. What has not been written yet is kept.
   * `hasOwnWrites` says that the rows are known to include all that this record has handed to the writer.
   */
  adopt(rows: UserRows, agents: readonly string[] | undefined, now: number, hasOwnWrites = false): void {
    const byAgent = rowsByAgent(this, rows, now);
    this.defaultShare = defaultShareOf(this, rows);
    this.isLoaded = true;
    this.usedAt = now;
    if (this.extras) this.extras.refusesUntil = 0;
    if (agents === undefined) this.extras?.choicesElsewhere?.clear();

    const gone = new Set<GrantRecord>();
    for (const agent of agents ?? new Set([...byAgent.keys(), ...this.grants.map((grant) => grant.agent)])) {
      const { own, listed, choices } = byAgent.get(agent) ?? NO_ROWS;
      const known = this.find(agent);
      const isAheadOfStore = known !== undefined && (!known.isStored || (!listed && known.hasUnwrittenCall));
      if (isAheadOfStore) known.setState(stateOf(own ?? known, choices));
      else if (listed) this.adoptGrant(known ?? this.addGrant(agent), listed, choices, hasOwnWrites);
      else if (known) gone.add(known);
      if (listed || choices.length === 0) continue;
      this.more.choicesElsewhere ??= new Map();
      this.more.choicesElsewhere.set(agent, choices);
    }
    if (gone.size > 0) this.removeGrants(gone);
  }

  /**
   * Notes a call, which may then be added to the caller's counts. Returns whether it set aside an earlier hour's
   * counts, which are then due to be written.
   */
  noteCall(caller: CallerRecord, operator: string | undefined, at: number): boolean {
    const hour = (at / HOUR_MS) | 0;
    const isOtherHour = caller.hour !== hour;
    const hasMoved = (isOtherHour || caller.operator !== operator) && this.moveCounts(caller, hour, operator);
    caller.msIntoHour = (at - hour * HOUR_MS) | 0;
    caller.hasUnwrittenCall = true;
    return hasMoved && isOtherHour;
  }

  /** Where to add to a caller's use in any hour. */
  countsOf(agent: string | undefined, operator: string | undefined, hour: number): Counts {
    const caller = agent === undefined ? this.ownCaller : this.find(agent);
    return caller?.hour === hour && caller.operator === operator ? caller : this.otherCounts(agent, operator, hour);
  }

  /** Notes how large a limit in shadow mode had to be. */
  notePeak(key: string, day: number, size: number): void {
    this.more.peaks ??= new Map();
    const id = `${day} ${key}`;
    if (size <= (this.more.peaks.get(id)?.size ?? 0)) return;
    this.more.peaks.set(id, { account: { user: this.user, tenant: this.tenant }, key, day, size });
  }

  takeChanges(batch: Batch, now: number): void {
    const { user, tenant, extras, grants } = this;
    this.usedAt = now;
    this.lastBatch = batch.serial;
    this.isBeingWritten = true;
    for (const grant of grants.reverse()) {
      if (!grant.hasUnwrittenCall) continue;
      grant.hasUnwrittenCall = false;
      const { agent, firstSeen, initialShare, surplus, lastSeen, name, operator, plan } = grant;
      const row = {
        user,
        tenant,
        agent,
        firstSeen,
        initialShare,
        surplus,
        lastSeen,
        name,
        operator,
        plan,
        choices: [],
        // One that was written before must not replace another process's later one.
        lastRefusal: grant.refused > 0 ? grant.lastRefusal : undefined,
        ...grant.outcomes,
      };
      grant.refusedBefore = grant.refusedCall;
      grant.outcomes = undefined;
      (grant.isStored ? batch.calls : batch.newGrants).push(row);
    }
    const own = this.ownCaller?.hasUnwrittenCall ? this.ownPlan : undefined;
    if (own) batch.plans.push(own);
    if (this.ownCaller) this.ownCaller.hasUnwrittenCall = false;
    for (const counts of [this.ownCaller, ...grants, ...(extras?.otherCounts ?? [])]) {
      const amounts = counts?.take();
      if (counts === undefined || !amounts?.length) continue;
      const { agent, operator, hour } = counts;
      batch.use.push({ ids: { tenant, user: user || undefined, agent, operator }, hour, amounts });
    }
    if (extras === undefined) return;
    batch.peaks.push(...(extras.peaks?.values() ?? []));
    extras.otherCounts = undefined;
    extras.peaks = undefined;
  }

  onWritten(): void {
    this.isBeingWritten = false;
  }

  private get more(): Extras {
    this.extras ??= {};
    return this.extras;
  }

  /** Makes `caller` count for this hour and operator from now on. Returns whether it had counts, which are set aside. */
  private moveCounts(caller: Counts, hour: number, operator: string | undefined): boolean {
    const amounts = caller.take();
    if (amounts.length > 0) this.otherCounts(caller.agent, caller.operator, caller.hour).addAll(amounts);
    caller.hour = hour;
    caller.operator = operator;
    return amounts.length > 0;
  }

  private otherCounts(agent: string | undefined, operator: string | undefined, hour: number): Counts {
    this.more.otherCounts ??= [];
    const { otherCounts } = this.more;
    // Only the latest few are searched. A second entry for the same caller adds up to the same.
    const found = otherCounts
      .slice(-MAX_UNINDEXED)
      .find((counts) => counts.agent === agent && counts.operator === operator && counts.hour === hour);
    return found ?? (otherCounts[otherCounts.push(new Counts(agent, operator, hour)) - 1] as Counts);
  }

  private adoptGrant(grant: GrantRecord, row: GrantRow, choices: readonly Choice[], hasOwnWrites: boolean): void {
    grant.setState(stateOf(row, choices));
    const isLater = (row.lastSeen ?? 0) > (grant.lastSeen ?? 0);
    if (row.tenant === this.tenant && (isLater || hasOwnWrites)) {
      grant.refusedBefore = row.refusedCall;
      if (isLater) grant.outcomes = undefined;
    }
    if (row.tenant === this.tenant && (row.lastRefusal?.at ?? 0) > (grant.lastRefusal?.at ?? 0))
      grant.lastRefusal = row.lastRefusal;
    if (row.lastSeen === undefined || !isLater) return;
    const lastSeen = Math.floor(row.lastSeen);
    this.moveCounts(grant, Math.floor(lastSeen / HOUR_MS) | 0, row.operator);
    grant.msIntoHour = (lastSeen % HOUR_MS) | 0;
    grant.name = row.name;
    // Compiling is what notes a call's plan.
    if (grant.plan !== row.plan) grant.version = NO_VERSION;
    grant.plan = row.plan;
  }

  private addGrant(agent: string): GrantRecord {
    const grant = new GrantRecord(agent, undefined, 0);
    grant.next = this.firstGrant;
    this.firstGrant = grant;
    if (this.extras?.grantsByAgent?.set(agent, grant)) return grant;
    const { grants } = this;
    if (grants.length > MAX_UNINDEXED) this.more.grantsByAgent = new Map(grants.map((one) => [one.agent, one]));
    return grant;
  }

  private removeGrants(gone: ReadonlySet<GrantRecord>): void {
    const kept = this.grants.filter((grant) => !gone.has(grant));
    this.firstGrant = kept[0];
    for (const [i, grant] of kept.entries()) grant.next = kept[i + 1];
    for (const grant of gone) {
      this.extras?.grantsByAgent?.delete(grant.agent);
      this.moveCounts(grant, 0, undefined);
    }
  }
}
