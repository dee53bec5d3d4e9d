// Things that are done through one version, and must apply in the other.

import type { Grant } from 'grantquota';
import { eventually } from '../fleet.ts';
import { LIMITS } from '../workload.ts';
import type { Member } from './member.ts';

export interface Handover {
  readonly kind: 'choice' | 'reservation';
  readonly name: string;
  readonly applied: boolean;
}

/** The size of the `crowd` plan's budget. That plan has no rate that asking again and again could use up. */
const BUDGET = 1e9;

/** `label` makes the ids of new users. */
export async function handOver(a: Member, b: Member, label: string): Promise<Handover[]> {
  const grant = (place: string): Grant => ({ user: `chooser-${label}-${place}`, agent: 'b' });
  const tenant = `tenant-${label}`;
  const all = await Promise.all([
    choose(a, b, grant('none'), grant('none')),
    choose(a, b, { ...grant('tenant'), tenant }, { ...grant('tenant'), tenant }),
    choose(a, b, grant('inherited'), { ...grant('inherited'), tenant }),
    reserve(a, b, `reserver-${label}-a`),
    reserve(b, a, `reserver-${label}-b`),
  ]);
  return all.flat();
}

/** Each version in turn undoes what the other chose for `grant`. Both have `caller`'s user in their caches. */
async function choose(a: Member, b: Member, grant: Grant, caller: Grant): Promise<Handover[]> {
  const charge = (member: Member) => member.ask('charge', { ...caller, plan: 'crowd' }, { tokens: 1 });
  await Promise.all([charge(a), charge(b)]);
  const handovers: Handover[] = [];

  async function expectInBoth(what: string, by: Member, outcome: string, allowance?: number): Promise<void> {
    const applied = await eventually(async () =>
      (await Promise.all([charge(a), charge(b)])).every(
        (decision) => decision.outcome === outcome && (allowance === undefined || decision.allowance === allowance),
      ),
    );
    handovers.push({ kind: 'choice', name: `${what} for ${grant.user} by the ${by.version} code`, applied });
  }

  for (const [first, second, percent] of [
    [a, b, 25],
    [b, a, 10],
  ] as const) {
    await first.ask('pause', grant);
    await expectInBoth('a pause', first, 'paused');
    await second.ask('resume', grant);
    await expectInBoth('a resume', second, 'allowed');
    await first.ask('setShare', grant, `${percent}%`);
    await expectInBoth('a share', first, 'allowed', (BUDGET * percent) / 100);
  }
  return handovers;
}

/** One version reserves a whole budget. The other finds no room, until it has settled the hold. */
async function reserve(holder: Member, other: Member, user: string): Promise<Handover> {
  const caller = { user, plan: 'saver', person: true } as const;
  const id = await holder.ask('reserve', caller, LIMITS.savings);
  const beside = await other.ask('charge', caller, { requests: 1 });
  await other.ask('settle', id, { requests: 5 });
  const after = await holder.ask('charge', caller, { requests: 1 });
  const applied = beside.outcome === 'exhausted' && after.remaining === LIMITS.savings - 6;
  return { kind: 'reservation', name: `a reservation by the ${holder.version} code`, applied };
}
