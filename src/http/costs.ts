import { amountsOf, type Cost } from '../policy/cost.ts';
import type { Fault } from '../policy/faults.ts';

/** The `reports` of a route or tool, if it has any. */
type Reports = readonly string[] | undefined;

/** A fault at `path` for each unit of the cost that no limit counts. Every call at that cost would fail. */
export function unitFaults(cost: Cost | undefined, units: ReadonlySet<string>, path: readonly PropertyKey[]): Fault[] {
  const unknown = typeof cost === 'object' ? Object.keys(cost).filter((unit) => !units.has(unit)) : [];
  return unknown.map((unit) => unknownUnit([...path, unit], units));
}

/** A fault for each unit that no limit counts, in the `reports` of the route or tool at `path`. */
export function reportsFaults(reports: Reports, units: ReadonlySet<string>, path: readonly PropertyKey[]): Fault[] {
  return (reports ?? []).flatMap((unit, i) => (units.has(unit) ? [] : unknownUnit([...path, 'reports', i], units)));
}

function unknownUnit(path: PropertyKey[], units: ReadonlySet<string>): Fault {
  return { path, message: `is not a unit of the policy, which counts only ${[...units].join(', ')}` };
}

/** The higher of two costs, unit by unit. */
export function higherCost(a: Cost, b: Cost): Cost {
  return combine(a, b, Math.max);
}

/** What is still owed of `cost` after `paid`. A unit that is paid up is left out, since naming it would hold some. */
export function unpaidCost(cost: Cost, paid: Cost): Cost {
  const owed = combine(cost, paid, (due, given) => Math.max(0, due - given));
  if (typeof owed === 'number') return owed;
  const units = Object.entries(owed).filter(([, amount]) => amount > 0);
  return units.length === 0 ? 0 : { requests: 0, ...Object.fromEntries(units) };
}

export function isFree(cost: Cost): boolean {
  return typeof cost === 'number' ? cost === 0 : cost.requests === 0 && Object.keys(cost).length === 1;
}

function combine(a: Cost, b: Cost, pick: (a: number, b: number) => number): Cost {
  if (typeof a === 'number' && typeof b === 'number') return pick(a, b);
  const [left, right] = [byUnit(a), byUnit(b)];
  const units = [...left.keys(), ...right.keys()];
  return Object.fromEntries(units.map((unit) => [unit, pick(left.get(unit) ?? 0, right.get(unit) ?? 0)]));
}

function byUnit(cost: Cost): Map<string, number> {
  return new Map(Object.entries(amountsOf(cost)));
}
