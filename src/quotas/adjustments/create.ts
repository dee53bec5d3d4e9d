import { randomUUID } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import type { Engine } from '../../engine/engine.ts';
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
import type { AdjustmentControls } from './controls.ts';
import {
  inTenant,
  knownTarget,
  parseAmounts,
  parseAuditFilter,
  parseFilter,
  parseOverride,
  parseTopUpOptions,
} from './terms.ts';
import { type TopUpStores, withPeriods } from './top-up.ts';

/** Calls are served between reads of this many entries of the audit log. */
const ENTRIES_PER_READ = 1000;

export interface AdjustmentContext extends TopUpStores {
  readonly now: () => number;
  /** That of the present policy. */
  readonly engine: () => Engine;
  readonly checkOpen: () => void;
  readonly checkSettingsNamed: () => void;
}

export function createAdjustmentControls(context: AdjustmentContext): AdjustmentControls {
  const { settings, now, engine, checkOpen, checkSettingsNamed } = context;
  const { adjustments } = settings;

  /** A new override keeps this unless it names another, so that a change of plan does not move the tenant's period. */
  async function billingDayOf(tenant: string): Promise<{ readonly renewsOn: number } | undefined> {
    await settings.pollNow();
    const renewsOn = engine().adjusted.adjustTenant(tenant)?.override?.renewsOn;
    return renewsOn === undefined ? undefined : { renewsOn };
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
      const { id = randomUUID(), by } = parseTopUpOptions(options);
      const asked = { kind: 'top-up', target: parseTarget(written), id, amounts: parseAmounts(amounts) } as const;
      // A retry must succeed even if the top-up could no longer be made, as after a change of plan.
      const earlier = await adjustments.findTopUp(asked);
      if (earlier) return { ...asked, ...earlier, repeated: true };
      // The budget may come from an override that another process has just made.
      await settings.catchUp();
      const checked = { ...asked, target: knownTarget(asked.target, engine().policy), ...madeBy({ by }, now()) };
      const topUp = await withPeriods(checked, written as User, engine(), context);
      const rival = await adjustments.addTopUp(topUp);
      if (rival) return { ...asked, ...rival, repeated: true };
      return { ...structuredClone(shownTopUp(topUp)), repeated: false };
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
          (one.kind === 'block' || time < (one.until ?? Infinity)),
      );
      return structuredClone(newestFirst(found).slice(0, limit).map(shown));
    },
    async auditLog(filter) {
      checkOpen();
      const { target = {}, tenant, before, limit = Infinity } = parseAuditFilter(filter);
      const subject = inTenant(parseSubject(target), tenant);
      if (subject === undefined) return [];
      for (const entries: AuditEntry[] = []; ; await setImmediate()) {
        const wanted = Math.min(ENTRIES_PER_READ, limit - entries.length);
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

function shown(adjustment: StoredAdjustment): Adjustment {
  return adjustment.kind === 'top-up' ? shownTopUp(adjustment) : adjustment;
}
