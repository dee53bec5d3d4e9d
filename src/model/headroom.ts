// Headroom is what a busy caller must leave free for the others. The more it holds, the more it leaves. So the last units
// of a pool go to those who hold least, and nobody has to count the callers.

/**
 * The most that an agent may take beside its user's other agents, so that it holds at most nine times what stays free.
 * With 80 free and nothing held, that is 72.
 */
export function roomBesideOtherAgents(held: number, free: number): number {
  return Math.floor((9 * free - held) / 10);
}

/** What must be free for an agent that holds nothing to take `units` beside other agents. */
export function freeNeededFor(units: number): number {
  return Math.ceil((10 * units) / 9);
}

/**
 * For a user's agents in a rolling pool that spans users. `level` is about what a looping user holds there. A user at the
 * level leaves an eighth of the pool free, one at half of it 2%, and one at a fifth next to nothing. From a fifth above
 * the level, a user leaves 19%, and so waits for the others to catch up.
 *
 * The curve was chosen by simulation. A steeper one evens out loopers sooner, but is slower to let in large quiet users.
 */
export function rollingHeadroom(held: number, level: number, capacity: number): number {
  const ratio = held / level;
  return Math.floor(capacity * Math.min(0.19, (ratio * ratio * Math.sqrt(ratio)) / 8));
}

/**
 * For a budget that spans users. One user can spend four fifths of it at once. The last fifth is kept for the others, and
 * is released as the period runs out.
 */
export function budgetHeadroom(held: number, partOfPeriodLeft: number): number {
  return Math.floor((held * partOfPeriodLeft) / 4);
}
