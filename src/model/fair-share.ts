/**
 * Shares a capacity among members: the agents of a user, or the tenants of the service. It gives the most that a member
 * may hold for each unit of its weight. That is an equal share or, if it is more, an equal share of what the lighter
 * members leave of `percent` of the capacity. The rest of the capacity stays free for the lighter members to grow into.
 *
 * With a capacity of 100 at 90%, and members that want 10, everything and everything, it gives (90 − 10) / 2 = 40.
 *
 * A starved member wants `Infinity`. Each weight is 1 unless `weights` is given.
 */
export function fairShare(
  capacity: number,
  percent: number,
  wants: readonly number[],
  weights?: readonly number[],
): number {
  const weightOf = (member: number): number => weights?.[member] ?? 1;
  let totalWeight = 0;
  let heaviest = 0;
  for (let i = 0; i < wants.length; i++) {
    totalWeight += weightOf(i);
    if ((wants[i] as number) * weightOf(heaviest) > (wants[heaviest] as number) * weightOf(i)) heaviest = i;
  }

  // Each round sets aside the members that want less than the last round's share, which raises the share of the others.
  const divided = Math.floor((percent * capacity) / 100);
  let spare = divided;
  let sharingWeight = totalWeight;
  for (;;) {
    let [lighterWants, lighterWeight] = [0, 0];
    for (let i = 0; i < wants.length; i++) {
      if (i === heaviest || (wants[i] as number) * sharingWeight >= spare * weightOf(i)) continue;
      lighterWants += wants[i] as number;
      lighterWeight += weightOf(i);
    }
    if (totalWeight - lighterWeight >= sharingWeight) return Math.max(capacity / totalWeight, spare / sharingWeight);
    spare = divided - lighterWants;
    sharingWeight = totalWeight - lighterWeight;
  }
}
