// While the store is away, a process judges calls on its own, and keeps what it admits to append afterwards as updates.
// It judges them on a local state: a copy of the owner's last known state, with all that it has admitted since.
// The use counts in the period in which it happened, also under `allow`. So a limit can end up over its size, and then
// refuses calls until enough use expires.

import { getOrInsert } from '../../common/get-or-insert.ts';
import { bucketStart } from '../../model/applied-limit.ts';
import type { Holder, OwnerState } from '../../model/owner-state.ts';
import { applyRecord, changesOf } from '../../model/record.ts';
import { copyOf } from '../../model/snapshot.ts';
import { applyUpdate, type Change, type StoredUpdate } from '../../model/update.ts';
import type { OutageMode } from './options.ts';
import { JudgedStep, ReadStep, type Step, UpdateStep } from './steps.ts';

type StoredChange = StoredUpdate['changes'][number];

/** Waiting updates are merged once there are more than this many for each holder and saved hold. */
const MERGE_AT = 8;

export function localStateOf(known: OwnerState, unstored: readonly UpdateStep[], now: number): OwnerState {
  const local = copyOf(known);
  for (const step of unstored) countLocally(local, step, now);
  return local;
}

export function countLocally(local: OwnerState, step: UpdateStep, now: number): void {
  step.countedLocally = applyUpdate(local, step.update, now);
}

/**
 * Answers `steps` without the store, and gives the updates that the store must get later. Updates among `steps` are in
 * `local` already, so they are answered first.
 */
export function answerInOutage(
  steps: readonly Step[],
  local: OwnerState,
  mode: OutageMode,
  fault: Error | undefined,
  now: number,
): UpdateStep[] {
  for (const step of steps) if (step instanceof UpdateStep) step.answer(step.countedLocally);
  return steps.flatMap((step) => {
    if (step instanceof ReadStep) step.done(false);
    if (!(step instanceof JudgedStep)) return [];
    const changes = judgeInOutage(step, local, mode, fault, now);
    return changes.length > 0 ? [new UpdateStep({ holder: step.holder, changes })] : [];
  });
}

export function mergedIfLong(steps: UpdateStep[], known: OwnerState, local: OwnerState, now: number): UpdateStep[] {
  const savedHolds = (known.holds?.size ?? 0) + (local.holds?.size ?? 0);
  return steps.length > MERGE_AT * (local.rowCount + savedHolds) ? merged(steps, local, now) : steps;
}

/** Answers a step without the store, and counts it in `local`. Gives what it took, which the store must get later. */
function judgeInOutage(
  step: JudgedStep,
  local: OwnerState,
  mode: OutageMode,
  fault: Error | undefined,
  now: number,
): Change[] {
  if (mode === 'deny' || fault !== undefined) {
    step.fail(now, fault);
    return [];
  }
  const record = step.recordAt(now, local);
  if (mode === 'allow') {
    const changes = changesOf(record, step.waveThrough(now), now);
    applyUpdate(local, { holder: step.holder, changes }, now);
    return changes;
  }
  const outcome = applyRecord(local, record, now);
  step.answer(outcome, now, local);
  return changesOf(record, outcome, now);
}

/**
 * The same updates in fewer steps: one change for each holder, limit and bucket, and none that has expired. So what waits
 * for the store during an outage is no larger than the counters themselves. All the steps must have been answered.
 */
function merged(steps: readonly UpdateStep[], local: OwnerState, now: number): UpdateStep[] {
  const byHolder = new Map<Holder, Map<string, StoredChange>>();
  const unmerged: UpdateStep[] = [];
  /** Holds that were both saved and closed during the outage. The store need never hear of them. */
  const neverStored = new Set<string>();
  for (const step of steps) {
    const { holder, changes, saves, closes, restores } = step.update;
    if (saves !== undefined && !local.holds?.has(saves.id)) neverStored.add(saves.id);
    const id = saves?.id ?? closes;
    if (restores || (id !== undefined && !neverStored.has(id))) {
      unmerged.push(step);
      continue;
    }
    if (!step.countedLocally) continue;
    step.onCounted?.(local, now);
    const sums = getOrInsert(byHolder, holder, () => new Map<string, StoredChange>());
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
  return plain.concat(unmerged);
}
