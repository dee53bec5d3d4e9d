import type { BasisPoints } from '../model/limit.ts';
import { DAY_MS, HOUR_MS } from '../model/period.ts';
import { userKey } from '../policy/caller.ts';
import { classifyNewGrant, RETENTION_MS } from './new-grants.ts';
import type { Account, Calls, Change, Report, StoredAccount, StoredGrant } from './store.ts';

export const NO_CALLS: readonly Calls[] = [];

/** A grant as this process knows it: what is stored, and what has happened here since. */
export class CachedGrant implements StoredGrant {
  readonly agent: string;
  /** A cached's grants are a chain, which a call follows with fewer reads from memory than a list. */
  next: CachedGrant | undefined = undefined;
  /** For the counter store: see `GrantBookmark`. */
  layout = 0;
  counter = 0;
  /** For the decider: see `Routine`. Whatever changes the grant must drop it. */
  routine: unknown = undefined;
  /** Calls since the last `stamp`. A call only adds one here, and so needs no clock. */
  allowed = 0;
  refused = 0;
  name: string | undefined = undefined;
  share: BasisPoints | undefined = undefined;
  initialShare: BasisPoints | undefined;
  paused = false;
  surplus: boolean;
  operator: string | undefined = undefined;
  plan: string | undefined = undefined;
  nickname: string | undefined = undefined;
  firstSeen: number;
  lastSeen: number | undefined = undefined;
  /** Calls that no store has yet. */
  calls = NO_CALLS;
  stored = false;

  constructor(agent: string, firstSeen: number, initialShare: BasisPoints | undefined, surplus: boolean) {
    this.agent = agent;
    this.firstSeen = firstSeen;
    this.initialShare = initialShare;
    this.surplus = surplus;
  }

  get chosen(): boolean {
    return this.share !== undefined || this.paused || this.nickname !== undefined;
  }

  /** Files the latest calls under the present hour. */
  tally(now: number): void {
    if (this.allowed + this.refused === 0) return;
    const hour = now - (now % HOUR_MS);
    const { allowed, refused, calls } = this;
    const last = calls.at(-1);
    if (last === undefined) this.calls = [{ hour, allowed, refused }];
    else if (last.hour === hour)
      this.calls = calls.with(-1, { hour, allowed: last.allowed + allowed, refused: last.refused + refused });
    else
      this.calls = sumByHour(calls, [{ hour, allowed, refused }]).filter((kept) => kept.hour > now - DAY_MS - HOUR_MS);
    this.lastSeen = now;
    this.allowed = 0;
    this.refused = 0;
  }
}

/** One account's settings and grants, as this process knows them. */
export class CachedAccount implements Account {
  /** As `userKey` spells it. */
  readonly key: string;
  readonly user: string;
  private first: CachedGrant | undefined = undefined;
  /** For the counter store: see `Bookmark`. */
  found: unknown = undefined;
  /** Whether it is waiting on the cache to be stamped. */
  active = false;
  readonly tenant: string | undefined;
  defaultShare: BasisPoints | undefined = undefined;
  /** Which of the historyWriter's queues it is waiting in. */
  writeQueue: 'newGrants' | 'counts' | undefined = undefined;
  usedAt: number;

  constructor({ user, tenant }: Account, now: number) {
    this.key = userKey({ user, tenant });
    this.user = user;
    this.tenant = tenant;
    this.usedAt = now;
  }

  /** Whether anything in it comes from a choice of the user's, even a default share that they have since removed. */
  get chosen(): boolean {
    return (
      this.defaultShare !== undefined || this.grants.some((grant) => grant.chosen || grant.initialShare !== undefined)
    );
  }

  /** Whether a call has been counted since the last `stamp`. */
  get hasUntalliedCalls(): boolean {
    let grant = this.first;
    while (grant !== undefined && grant.allowed + grant.refused === 0) grant = grant.next;
    return grant !== undefined;
  }

  find(agent: string): CachedGrant | undefined {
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
  }

  /** The entry for an agent that `find` does not know. If there have been too many lately, the cached does not keep it. */
  addNewcomer(agent: string, now: number): CachedGrant {
    const kind = classifyNewGrant(this.grants, now);
    const grant = new CachedGrant(agent, now, this.defaultShare, kind !== 'grant');
    if (kind === 'unlisted') return grant;
    // What is stored is for the store to prune: another process may have seen it since.
    const kept = this.grants.filter(
      (old) => old.stored || old.chosen || (old.lastSeen ?? old.firstSeen) > now - RETENTION_MS,
    );
    this.grants = kept.concat(grant);
    return grant;
  }

  apply(change: Change, now: number): void {
    if (change.kind === 'default-share') {
      this.defaultShare = change.share;
      return;
    }
    const grant = this.#open(change.agent, now);
    grant.routine = undefined;
    if (change.kind === 'pause') grant.paused = change.paused;
    else if (change.kind === 'nickname') grant.nickname = change.nickname;
    else Object.assign(grant, { share: change.share, initialShare: this.defaultShare, surplus: false });
  }

  /** Takes on what is stored, and keeps what has happened here that the store does not know yet. */
  adopt({ defaultShare, grants }: StoredAccount, stored = true): void {
    const known = new Map(this.grants.map((grant) => [grant.agent, grant]));
    const adopted = grants.map(({ agent, firstSeen, initialShare, surplus, share, paused, nickname, ...lastCall }) => {
      const grant = known.get(agent) ?? new CachedGrant(agent, firstSeen, initialShare, surplus);
      known.delete(agent);
      grant.routine = undefined;
      if (grant.allowed + grant.refused === 0 && (lastCall.lastSeen ?? 0) >= (grant.lastSeen ?? 0)) {
        const { lastSeen, name, operator, plan } = lastCall;
        Object.assign(grant, { lastSeen, name, operator, plan });
      }
      return Object.assign(grant, { firstSeen, initialShare, surplus, share, paused, nickname, stored });
    });
    this.defaultShare = defaultShare;
    this.grants = adopted.concat([...known.values()].filter((grant) => !grant.stored));
  }

  tally(now: number): void {
    for (const grant of this.grants) grant.tally(now);
    this.usedAt = now;
  }

  erase(): void {
    this.grants = [];
    this.defaultShare = undefined;
  }

  reportOf({ agent, firstSeen, initialShare, surplus, lastSeen, name, operator, plan, calls }: CachedGrant): Report {
    const account = { user: this.user, tenant: this.tenant };
    return { account, agent, firstSeen, initialShare, surplus, lastSeen, name, operator, plan, calls };
  }

  #open(agent: string, now: number): CachedGrant {
    let grant = this.find(agent);
    if (grant === undefined) {
      grant = new CachedGrant(agent, now, this.defaultShare, false);
      this.grants = this.grants.concat(grant);
    }
    return grant;
  }
}

/** Both lists as one, oldest first. */
export function sumByHour(a: readonly Calls[], b: readonly Calls[]): Calls[] {
  const sums = [...a];
  for (const { hour, allowed, refused } of b) {
    const index = sums.findIndex((calls) => calls.hour === hour);
    const before = sums[index];
    if (before) sums[index] = { hour, allowed: before.allowed + allowed, refused: before.refused + refused };
    else sums.push({ hour, allowed, refused });
  }
  return sums.sort((x, y) => x.hour - y.hour);
}
