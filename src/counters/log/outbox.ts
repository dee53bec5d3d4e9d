// While the store is away, a process judges calls on its own, and keeps what it admits to append afterwards as updates.
// It judges them on a draft: a copy of the owner's last known state, with all that it has admitted since.

import { bucketStart } from '../../model/applied-limit.ts';
import type { Holder, OwnerState } from '../../model/owner-state.ts';
import { applyRecord, changesOf } from '../../model/record.ts';
import { applyUpdate, type Change, type StoredUpdate } from '../../model/update.ts';
import type { OutageMode } from './options.ts';
import { type JudgedStep, UpdateStep } from './steps.ts';

type StoredChange = StoredUpdate['changes'][number];

/** Answers a step without the store, and counts it in `draft`. Gives what it took, which the store must get later. */
export function judgeInOutage(
  step: JudgedStep,
  draft: OwnerState,
  mode: OutageMode,
  fault: Error | undefined,
  now: number,
): Change[] {
  if (mode === 'deny' || fault !== undefined) {
    step.fail(now, fault);
    return [];
  }
  const record = step.recordAt(now, draft);
  if (mode === 'allow') {
    const changes = changesOf(record, step.waveThrough(now), now);
    applyUpdate(draft, { holder: step.holder, changes }, now);
    return changes;
  }
  const outcome = applyRecord(draft, record, now);
  step.answer(outcome, now, draft);
  return changesOf(record, outcome, now);
}

/**
 * The same updates in fewer steps: one change for each holder, limit and bucket, and none that has expired. So what waits
 * for the store during an outage is no larger than the counters themselves. All the steps must have been answered.
 */
export function merged(steps: readonly UpdateStep[], draft: OwnerState, now: number): UpdateStep[] {
  const byHolder = new Map<Holder, Map<string, StoredChange>>();
  const ofSavedHolds: UpdateStep[] = [];
  /** Holds that were saved and have gone again during the outage. No other process knows them, so nor need the store. */
  const neverStored = new Set<string>();
  for (const step of steps) {
    const { holder, changes, saves, closes } = step.update;
    if (saves !== undefined && !draft.holds?.has(saves.id)) neverStored.add(saves.id);
    const id = saves?.id ?? closes;
    if (id !== undefined && !neverStored.has(id)) {
      ofSavedHolds.push(step);
      continue;
    }
    if (!step.countedLocally) continue;
    step.onCounted?.(draft, now);
    const sums = byHolder.get(holder) ?? new Map<string, StoredChange>();
    byHolder.set(holder, sums);
    for (const { limit, expiresAt, units } of changes) {
      const bucket = `${limit.key} ${bucketStart(expiresAt, limit.bucketMs)}`;
      const sum = sums.get(bucket) ?? { expiresAt, units: 0 };
      sums.set(bucket, { limit, expiresAt: Math.max(sum.expiresAt, expiresAt), units: sum.units + units });
    }
  }
  const plain = [...byHolder].flatMap(([holder, sums]) => {
    const changes = [...sums.values()].filter(({ expiresAt, units }) => units !== 0 && expiresAt > now);
    return changes.length > 0 ? [new UpdateStep({ holder, changes })] : [];
  });
  return plain.concat(ofSavedHolds);
}
