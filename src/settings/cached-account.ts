import type { BasisPoints } from '../model/limit.ts';
import { HOUR_MS } from '../model/period.ts';
import { userKey } from '../policy/caller.ts';
import { canonicalUserId } from '../policy/letter-case.ts';
import { classifyNewGrant, losesShare, type NewGrantKind, RETENTION_MS } from '../users/new-grants.ts';
import { GrantIndex } from './grant-index.ts';
import type { CallCounter, Subtotal } from './reports/subtotal.ts';
import type { Account, Change, GrantUpdate, Revocation, StoredAccount, StoredGrant } from './store.ts';

/** An account with more grants than this gets a `GrantIndex`. Up to here a list is as quick, and far smaller. */
const MAX_UNINDEXED = 16;

/** A grant as this process knows it: what is stored, and what has happened here since. */
export class CachedGrant implements StoredGrant, CallCounter {
  readonly agent: string;
  /** An account's grants are a linked list, which is smaller than an array and quicker to search when short. */
  next: CachedGrant | undefined = undefined;
  allowed = 0;
  subtotalHour: number | undefined = undefined;
  /** The operator under which `subtotal` was opened. */
  subtotalOperator: string | undefined = undefined;
  subtotal: Subtotal | undefined = undefined;
  /** The last `version` of the adjustments in which none named its user, its tenant or its agent. */
  unadjustedIn = 0;
  /** Whether it has called since the last `stamp`. */
  hasCalled = false;
  name: string | undefined = undefined;
  share: BasisPoints | undefined = undefined;
  initialShare: BasisPoints | undefined;
  paused = false;
  revoked = false;
  surplus: boolean;
  operator: string | undefined = undefined;
  plan: string | undefined = undefined;
  nickname: string | undefined = undefined;
  firstSeen: number;
  lastSeen: number | undefined = undefined;
  /** Whether `lastSeen` has yet to be written to a store. */
  hasUnwrittenCall = false;
  /** Whether the store has a row for this grant. */
  stored = false;

  constructor(agent: string, firstSeen: number, initialShare: BasisPoints | undefined, surplus: boolean) {
    this.agent = agent;
    this.firstSeen = firstSeen;
    this.initialShare = initialShare;
    this.surplus = surplus;
  }

  /** Whether the user has set anything for this agent. */
  get chosen(): boolean {
    return this.share !== undefined || this.paused || this.nickname !== undefined;
  }

  get needsWriting(): boolean {
    return !this.stored || this.hasUnwrittenCall;
  }

  stamp(now: number): void {
    if (!this.hasCalled) return;
    this.lastSeen = now;
    this.hasCalled = false;
    this.hasUnwrittenCall = true;
  }
}

/** One account's settings and grants, as this process knows them. */
export class CachedAccount implements Account {
  /** The `userKey` of `user` and `tenant`. */
  readonly key: string;
  readonly user: string;
  private first: CachedGrant | undefined = undefined;
  private index: GrantIndex<CachedGrant> | undefined = undefined;
  /** Whether the account is queued in the `AccountCache` to be stamped. */
  active = false;
  readonly tenant: string | undefined;
  defaultShare: BasisPoints | undefined = undefined;
  /** The queue of the `GrantWriter` in which the account is waiting, if any. */
  writeQueue: 'newGrants' | 'lastCalls' | undefined = undefined;
  usedAt: number;

  constructor({ user, tenant }: Account, now: number) {
    this.key = userKey({ user, tenant });
    this.user = canonicalUserId(user);
    this.tenant = tenant;
    this.usedAt = now;
  }

  /** Whether any setting comes from the user. That includes a grant's `initialShare`, from a default since removed. */
  get chosen(): boolean {
    let grant = this.first;
    while (grant !== undefined && !grant.chosen && grant.initialShare === undefined) grant = grant.next;
    return grant !== undefined || this.defaultShare !== undefined;
  }

  get hasGrants(): boolean {
    return this.first !== undefined;
  }

  /** Whether any agent has called since the last `stamp`. */
  get hasUnstampedCalls(): boolean {
    let grant = this.first;
    while (grant !== undefined && !grant.hasCalled) grant = grant.next;
    return grant !== undefined;
  }

  get hasUnstoredGrants(): boolean {
    return this.index?.hasUnstored() ?? this.grants.some((grant) => !grant.stored);
  }

  get hasManyGrants(): boolean {
    return this.index !== undefined;
  }

  find(agent: string): CachedGrant | undefined {
    if (this.index !== undefined) return this.index.byAgent.get(agent);
    let grant = this.first;
    while (grant !== undefined && grant.agent !== agent) grant = grant.next;
    return grant;
  }

  get grants(): readonly CachedGrant[] {
    const grants: CachedGrant[] = [];
    for (let grant = this.first; grant !== undefined; grant = grant.next) grants.push(grant);
    return grants;
  }

  private set grants(grants: readonly CachedGrant[]) {
    this.first = grants[0];
    for (const [index, grant] of grants.entries()) grant.next = grants[index + 1];
    this.index = grants.length > MAX_UNINDEXED ? new GrantIndex(grants) : undefined;
  }

  /** What the next agent to appear would get. */
  classifyNext(now: number): NewGrantKind {
    return this.index?.classifyNext(now) ?? classifyNewGrant(this.grants, now);
  }

  /** Makes a grant for an agent that `find` does not know, unless the day has had too many new agents. */
  addNewGrant(agent: string, now: number): CachedGrant | undefined {
    const kind = this.classifyNext(now);
    if (kind === 'refused') return undefined;
    this.prune(now);
    return this.add(new CachedGrant(agent, now, this.defaultShare, kind === 'surplus'));
  }

  apply(change: Change, now: number): void {
    if (change.kind === 'default-share') {
      this.defaultShare = change.share;
      return;
    }
    const grant = this.findOrAdd(change.agent, now, change.kind === 'revoke' && change.surplus);
    if (change.kind === 'pause') grant.paused = change.paused;
    else if (change.kind === 'revoke') this.revoke(grant, change);
    else if (change.kind === 'return') grant.revoked = false;
    else if (change.kind === 'nickname') grant.nickname = change.nickname;
    else Object.assign(grant, { share: change.share, initialShare: this.defaultShare, surplus: false, revoked: false });
    this.index?.update(grant);
  }

  /** Makes a change that `from`, the same user with no tenant, has just made. */
  inherit(change: Change, from: CachedAccount, now: number): void {
    this.apply(change, now);
    // A reset goes back to the default of the account in which it was made.
    if (change.kind === 'share') this.findOrAdd(change.agent, now).initialShare = from.defaultShare;
  }

  /** Takes on the stored account, and keeps the grants and calls that this process has not written yet. */
  adopt({ defaultShare, grants }: StoredAccount, stored = true): void {
    const adopted = new Set(grants.map((grant) => this.merged(grant, stored)));
    this.defaultShare = defaultShare;
    this.grants = [...adopted, ...this.grants.filter((grant) => !grant.stored && !adopted.has(grant))];
  }

  /** Like `adopt`, for one grant. */
  adoptGrant(from: StoredGrant): void {
    const grant = this.merged(from, true);
    if (this.find(grant.agent) === grant) this.index?.update(grant);
    else this.add(grant);
  }

  stamp(now: number): void {
    for (let grant = this.first; grant !== undefined; grant = grant.next) grant.stamp(now);
    this.usedAt = now;
  }

  erase(): void {
    this.grants = [];
    this.defaultShare = undefined;
  }

  updateOf(grant: CachedGrant): GrantUpdate {
    const { agent, firstSeen, initialShare, surplus, lastSeen, name, operator, plan, stored } = grant;
    const account = { user: this.user, tenant: this.tenant };
    return { account, agent, firstSeen, initialShare, surplus, lastSeen, name, operator, plan, stored };
  }

  // These are not `#private`, since such methods add a hidden field to every account.

  /** The cached grant of `from`'s agent, or a new grant, updated from `from`. */
  private merged(from: StoredGrant, stored: boolean): CachedGrant {
    const { agent, firstSeen, initialShare, surplus, share, paused, nickname, lastSeen, name, operator, plan } = from;
    const grant = this.find(agent) ?? new CachedGrant(agent, firstSeen, initialShare, surplus);
    const calledHereSince = grant.hasCalled || (grant.lastSeen ?? 0) > (lastSeen ?? 0);
    if (!calledHereSince) Object.assign(grant, { lastSeen, name, operator, plan });
    return Object.assign(grant, {
      firstSeen,
      initialShare,
      surplus,
      share,
      paused,
      nickname,
      revoked: from.revoked,
      stored,
    });
  }

  private revoke(grant: CachedGrant, change: Revocation): void {
    grant.revoked = true;
    if (losesShare(grant, this.defaultShare, change))
      [grant.share, grant.initialShare] = [undefined, this.defaultShare];
  }

  private findOrAdd(agent: string, now: number, surplus = false): CachedGrant {
    return this.find(agent) ?? this.add(new CachedGrant(agent, now, this.defaultShare, surplus));
  }

  private add(grant: CachedGrant): CachedGrant {
    if (this.index?.last === undefined) this.grants = [...this.grants, grant];
    else {
      this.index.last.next = grant;
      this.index.add(grant);
    }
    return grant;
  }

  /**
   * Drops grants that the user never changed and that have been idle for 30 days; with many grants, at most once an
   * hour. Stored grants are for the store to prune, since they may have called through another process.
   */
  private prune(now: number): void {
    if (this.index !== undefined && now - this.index.prunedAt < HOUR_MS) return;
    this.grants = this.grants.filter(
      (grant) => grant.stored || grant.chosen || (grant.lastSeen ?? grant.firstSeen) > now - RETENTION_MS,
    );
    if (this.index !== undefined) this.index.prunedAt = now;
  }
}
