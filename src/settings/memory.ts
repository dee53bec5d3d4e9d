import { erasureOf } from '../policy/erasure.ts';
import { Adjustments } from '../users/adjustments/adjustments.ts';
import { RETENTION_MS } from '../users/new-grants.ts';
import type { Settings } from '../users/settings.ts';
import { AccountCache } from './account-cache.ts';
import { MemoryAdjustmentStore } from './adjustments/memory.ts';
import { CachedAccount, type CachedGrant } from './cached-account.ts';
import { MemoryDemand } from './demand/memory.ts';
import { MemoryEventStore } from './events/memory.ts';
import { MemoryUse } from './reports/memory.ts';
import { type RetentionOptions, reportDaysOf } from './reports/store.ts';
import { MemorySignOuts } from './sign-outs/memory.ts';
import type { Account, Change } from './store.ts';

export interface MemorySettingsOptions extends RetentionOptions {
  readonly now?: (() => number) | undefined;
}

/** Settings that apply in this process alone, and are lost when it ends. */
export function memorySettings(options: MemorySettingsOptions = {}): Settings {
  const { now = Date.now } = options;
  const use = new MemoryUse(now, reportDaysOf(options));
  /** How long after its agents' last call an account that has chosen nothing is kept: as long as its history or use. */
  let idleMs = RETENTION_MS;
  /** The choices that an account has made in its tenant, by `subjectOf`. It inherits all others. */
  const ownChoices = new WeakMap<CachedAccount, Set<string>>();
  /** The grants that a tenant's administrator has paused, and whether each would otherwise inherit a pause. */
  const administratorsPauses = new WeakMap<CachedGrant, { readonly inherits: boolean }>();
  let hasTenants = false;
  const demand = new MemoryDemand(now);
  const events = new MemoryEventStore(now);
  const signOuts = new MemorySignOuts(now);
  const cache = new AccountCache({
    now,
    isIdle: (cached) =>
      (!cached.hasGrants || cached.usedAt + idleMs <= now()) && !cached.chosen && !ownChoices.has(cached),
  });

  const adjustmentStore = new MemoryAdjustmentStore(now);
  const adjustments = new Adjustments(adjustmentStore, now);

  function create(account: Account): CachedAccount {
    const cached = new CachedAccount(account, now());
    const untenanted = account.tenant === undefined ? undefined : cache.get({ user: account.user });
    if (untenanted) cached.adopt(untenanted, false);
    hasTenants ||= account.tenant !== undefined;
    return cache.add(cached);
  }

  const open = (account: Account): CachedAccount => cache.get(account) ?? create(account);

  async function read(account: Account): Promise<CachedAccount> {
    const cached = open(account);
    cache.stamp(cached);
    return cached;
  }

  function passToTenants(from: CachedAccount, change: Change): void {
    for (const cached of cache.all()) {
      const inherits = cached.user === from.user && cached !== from && !ownChoices.get(cached)?.has(subjectOf(change));
      if (inherits) cached.inherit(change, from, now());
    }
  }

  function isPausedByOthers(account: Account, agent: string): boolean {
    const grant = open(account).find(agent);
    const pause = grant && administratorsPauses.get(grant);
    if (!pause) return grant?.paused === true;
    return pause.inherits && cache.get({ user: account.user })?.find(agent)?.paused === true;
  }

  function noteOwnChoice(cached: CachedAccount, change: Change): void {
    const choices = ownChoices.get(cached) ?? new Set<string>();
    const hadChosen = choices.has(subjectOf(change));
    ownChoices.set(cached, choices.add(subjectOf(change)));
    if (change.kind !== 'pause') return;
    const grant = cached.find(change.agent) as CachedGrant;
    const { inherits } = administratorsPauses.get(grant) ?? { inherits: !hadChosen };
    administratorsPauses.delete(grant);
    if (!change.byAdministrator) return;
    if (change.paused) administratorsPauses.set(grant, { inherits });
    else if (inherits) choices.delete(subjectOf(change));
  }

  return {
    durable: false,
    demand,
    events,
    signOuts,
    use,
    adjustments,
    keepFor(windowMs) {
      idleMs = Math.max(idleMs, windowMs);
    },
    visit: (account) => cache.visit(open(account)),
    read,
    async change(account, change, entry) {
      const cached = open(account);
      if (change.kind === 'pause' && change.byAdministrator && isPausedByOthers(account, change.agent)) return false;
      if (entry) adjustmentStore.log(entry);
      cached.apply(change, now());
      if (cached.tenant !== undefined) noteOwnChoice(cached, change);
      else if (hasTenants) passToTenants(cached, change);
      cache.notifyWatchers(cached);
      return true;
    },
    isPausedByOthers: async (account, agent) => isPausedByOthers(account, agent),
    async forget(account) {
      for (const cached of [...cache.all()].filter(erasureOf(account))) cache.delete(cached);
      demand.erase(erasureOf(account));
      events.erase(erasureOf(account));
      use.erase(erasureOf(account));
      adjustmentStore.erase(erasureOf(account));
      adjustments.inForce.erase(erasureOf(account));
    },
    watch: (listener) => cache.watch(listener),
    async close() {
      cache.clear();
      demand.clear();
      events.clear();
      signOuts.clear();
    },
  };
}

function subjectOf(change: Change): string {
  if (change.kind === 'default-share') return change.kind;
  return `${change.kind === 'return' ? 'revoke' : change.kind} ${change.agent}`;
}
