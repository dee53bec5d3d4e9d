/** One of those who compete for a capacity: an agent in a user's pool, or a tenant in the service. */
export interface Member {
  readonly weight: number;
  /** `Infinity` if it is hungry, and so would take all that it could get. */
  readonly wants: number;
}

/**
 * The most that a member may hold for each unit of its weight: an equal part of the capacity or, if it is more, an
 * equal part of what the lighter members leave of `percent` of it. The rest is theirs to grow into.
 */
export function fairLevel(capacity: number, percent: number, members: Member[]): number {
  const all = members.reduce((sum, { weight }) => sum + weight, 0);
  let sharing = all;
  let spare = Math.floor((percent * capacity) / 100);
  for (const { weight, wants } of members.sort((a, b) => a.wants / a.weight - b.wants / b.weight || 0)) {
    if (weight === sharing || wants * sharing >= spare * weight) break;
    spare -= wants;
    sharing -= weight;
  }
  return Math.max(capacity / all, spare / sharing);
}
