/** The plain model that promises are checked against: it keeps every admitted call, and knows nothing of the stores. */
export class Ledger {
  calls = [];

  add(at, caller, cost) {
    this.calls.push({ at, ...caller, cost });
  }

  /** Units of matching calls admitted in the `perMs` that end at `at`. */
  sum(at, perMs, matches = () => true) {
    const inside = this.calls.filter((call) => call.at > at - perMs && call.at <= at && matches(call));
    return inside.reduce((total, call) => total + call.cost, 0);
  }

  /** The most that any interval of length `perMs` admitted. */
  peak(perMs, matches = () => true) {
    const calls = this.calls.filter(matches).sort((a, b) => a.at - b.at);
    let [peak, inside, oldest] = [0, 0, 0];
    for (const { at, cost } of calls) {
      inside += cost;
      while (calls[oldest].at <= at - perMs) inside -= calls[oldest++].cost;
      peak = Math.max(peak, inside);
    }
    return peak;
  }
}

/** The whole numbers that a limit gives, worked out as the manual states them. */
export function figures(limit, { reserve, share }) {
  const ceiling = limit - Math.min(limit - 1, Math.ceil((limit * reserve) / 100));
  return { ceiling, grant: Math.min(ceiling, Math.max(1, Math.floor((limit * share) / 100))) };
}
