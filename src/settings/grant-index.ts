import { DAY_MS } from '../model/period.ts';
import { classifyNewGrant, countsAsNew, type NewGrantKind } from '../users/new-grants.ts';
import type { StoredGrant } from './store.ts';

/** Look-ups for an account with many grants, so that neither a call nor a change has to go through them all. */
export class GrantIndex<Grant extends StoredGrant & { readonly stored: boolean }> {
  readonly byAgent = new Map<string, Grant>();
  /** The end of the account's linked list. */
  last: Grant | undefined;
  /** When the account was last searched for expired grants. */
  prunedAt = 0;
  /** Both sets may hold grants that no longer belong. Those are dropped when the set is read. */
  readonly #maybeNew = new Set<Grant>();
  readonly #maybeUnstored = new Set<Grant>();
  /** Unless a grant changes, new agents are refused until then. So a made-up id costs no search. */
  #refusesUntil = 0;

  constructor(grants: readonly Grant[]) {
    for (const grant of grants) this.add(grant);
  }

  add(grant: Grant): void {
    this.byAgent.set(grant.agent, grant);
    this.last = grant;
    this.update(grant);
  }

  /** Call this after a grant's share or origin has changed. */
  update(grant: Grant): void {
    this.#refusesUntil = 0;
    if (grant.share === undefined) this.#maybeNew.add(grant);
    if (!grant.stored) this.#maybeUnstored.add(grant);
  }

  /** What the next agent to appear would get. */
  classifyNext(now: number): NewGrantKind {
    if (now < this.#refusesUntil) return 'refused';
    for (const grant of this.#maybeNew) if (!countsAsNew(grant, now)) this.#maybeNew.delete(grant);
    const recent = [...this.#maybeNew];
    const kind = classifyNewGrant(recent, now);
    if (kind === 'refused')
      this.#refusesUntil = DAY_MS + recent.reduce((first, { firstSeen }) => Math.min(first, firstSeen), now);
    return kind;
  }

  hasUnstored(): boolean {
    for (const grant of this.#maybeUnstored) {
      if (!grant.stored) return true;
      this.#maybeUnstored.delete(grant);
    }
    return false;
  }
}
