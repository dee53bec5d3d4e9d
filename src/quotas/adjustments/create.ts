import { nextTurn } from '../../common/time.ts';
import { isUserScope } from '../../model/limit.ts';
import type { Adjustment, AuditEntry } from '../../policy/adjustment.ts';
import type { User } from '../../policy/caller.ts';
import {
  type BlockTarget,
  isTenant,
  parseBlockTarget,
  parseSubject,
  parseTarget,
  type Subject,
} from '../../policy/target.ts';
import { type StoredAdjustment, shownTopUp } from '../../settings/adjustments/store.ts';
import { namesOf } from '../../users/adjustments/in-force.ts';
import { madeBy } from '../controls.ts';
import type { PoolReports } from '../pools.ts';
import { readUsage } from '../usage.ts';
import type { AdjustmentControls } from './controls.ts';
import { inTenant, knownTarget, parseAuditFilter, parseFilter, parseOverride } from './terms.ts';
import { cancelTopUp, makeTopUp, readLeft, type TopUpContext } from './top-up.ts';

/** Calls are served between reads of this many adjustments, or entries of the audit log. */
const ROWS_PER_READ = 1000;

export interface AdjustmentContext extends TopUpContext, PoolReports {
  readonly checkOpen: () => void;
  readonly checkSettingsNamed: () => void;
}

export function createAdjustmentControls(context: AdjustmentContext): AdjustmentControls {
  const { settings, now, engine, checkOpen, checkSettingsNamed } = context;
  const { adjustments } = settings;

  /** A new override keeps the tenant's day unless it names another, so a change of plan does not move the period. */
  async function billingDayOf(tenant: string): Promise<{ readonly renewsOn: number } | undefined> {
    await settings.pollNow();
    const renewsOn = engine().adjusted.adjustTenant(tenant)?.override?.renewsOn;
    return renewsOn === undefined ? undefined : { renewsOn };
  }

  async function refusingRates(target: Subject): Promise<string[]> {
    const usage = target.user === undefined ? undefined : await readUsage(target as User, engine(), context);
    const pools = usage ? [] : await context.pools({ tenant: target.tenant });
    const limits = usage?.limits ?? pools.filter(({ owner }) => owner === (target.tenant ?? target.operator));
    const refusing = [
      ...limits.filter(({ used, limit, shadow }) => used >= limit && !shadow),
      ...(usage?.grants ?? []).flatMap(({ refusal }) => (refusal && isUserScope(refusal.scope) ? refusal.limit : [])),
    ];
    return [...new Set(refusing.filter(({ period }) => period.kind === 'rolling').map(({ name }) => name))];
  }

  /** Up to `limit` of them. Each top-up gets its `left`, and one with nothing left is dropped. */
  async function withWhatIsLeft(all: readonly StoredAdjustment[], limit = Infinity): Promise<Adjustment[]> {
    const found: Adjustment[] = [];
    for (let start = 0; start < all.length && found.length < limit; start += ROWS_PER_READ) {
      const page = all.slice(start, start + ROWS_PER_READ);
      const topUps = page.filter((one) => one.kind === 'top-up');
      const { left } = await readLeft(topUps, context);
      for (const one of page) {
        if (one.kind !== 'top-up') found.push(one);
        else if (left.has(one.id)) found.push({ ...shownTopUp(one), left: left.get(one.id) });
      }
    }
    return found.slice(0, limit);
  }

  return {
    async override(written, terms, options) {
      checkSettingsNamed();
      const { policy } = engine();
      const target = knownTarget(parseTarget(written), policy);
      const parsed = parseOverride(target, terms, policy, now());
      const day = isTenant(target) ? await billingDayOf(target.tenant) : undefined;
      await adjustments.put({ kind: 'override', target, ...day, ...parsed, ...madeBy(options, now()) });
    },
    async clearOverride(target, options) {
      checkSettingsNamed();
      await adjustments.remove('override', parseTarget(target), madeBy(options, now()));
    },
    async topUp(written, amounts, options) {
      checkSettingsNamed();
      const made = await makeTopUp(written, amounts, options, context);
      // The top-up stands even if use cannot be read.
      const stillRefusing = await refusingRates({ ...written, ...made.target }).catch(() => []);
      return stillRefusing.length > 0 ? { ...made, stillRefusing } : made;
    },
    async cancelTopUp(id, options) {
      checkSettingsNamed();
      return cancelTopUp(id, options, context);
    },
    async block(written, options) {
      checkSettingsNamed();
      const target = knownTarget(parseBlockTarget(written), engine().policy);
      await adjustments.put({ kind: 'block', target, ...madeBy(options, now()) });
    },
    async unblock(target, options) {
      checkSettingsNamed();
      await adjustments.remove('block', parseBlockTarget(target), madeBy(options, now()));
    },
    async adjustments(filter) {
      checkOpen();
      const { target, tenant, limit } = parseFilter(filter);
      const isWanted = target === undefined ? () => true : matcherOf(parseBlockTarget(target));
      await settings.catchUp();
      const time = now();
      const found = [...adjustments.inForce.values()].filter(
        (one) =>
          (tenant === undefined || (one.target as Subject).tenant === tenant) &&
          isWanted(one.target) &&
          (one.kind !== 'override' || time < (one.until ?? Infinity)),
      );
      return structuredClone(await withWhatIsLeft(newestFirst(found), limit));
    },
    async auditLog(filter) {
      checkOpen();
      const { target = {}, tenant, before, limit = Infinity } = parseAuditFilter(filter);
      const subject = inTenant(parseSubject(target), tenant);
      if (subject === undefined) return [];
      for (const entries: AuditEntry[] = []; ; await nextTurn()) {
        const wanted = Math.min(ROWS_PER_READ, limit - entries.length);
        const page = await adjustments.auditLog({ subject, before: entries.at(-1)?.number ?? before, limit: wanted });
        entries.push(...page);
        if (page.length < wanted || entries.length === limit) return entries;
      }
    },
  };
}

function matcherOf(wanted: BlockTarget): (target: Subject) => boolean {
  if ('user' in wanted) {
    return ({ user, tenant }) => user === wanted.user && (wanted.tenant === undefined || tenant === wanted.tenant);
  }
  const names = JSON.stringify(namesOf(wanted));
  return (target) => JSON.stringify(namesOf(target)) === names;
}

function newestFirst(adjustments: StoredAdjustment[]): StoredAdjustment[] {
  return adjustments.reverse().sort((a, b) => b.at - a.at);
}
