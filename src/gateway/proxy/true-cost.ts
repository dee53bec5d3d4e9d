import { parseDictionary } from 'structured-headers';
import type { Hold } from '../../engine/hold.ts';
import { MAX_UNITS } from '../../model/limit.ts';
import { type LogLine, throttled } from '../log-throttle.ts';

export const COST_FIELD = 'grantquota-cost';

const MALFORMED = 'Grantquota-Cost must be units with whole numbers, such as tokens=1234; the estimate was kept';
const UNKNOWN = 'Grantquota-Cost has a unit that the policy does not count; it was ignored';

/** Makes a function that passes the upstream's `Grantquota-Cost` on to a hold, and logs what is wrong with it. */
export function costReporter(warn: LogLine): (hold: Hold, field: string) => void {
  const [logMalformed, logUnknown] = [throttled(warn), throttled(warn)];
  return (hold, field) => {
    const members = membersOf(field);
    if (!members) return logMalformed({}, MALFORMED);
    const amounts: [string, number][] = [];
    for (const [key, amount] of members) {
      // A dictionary's keys have no capitals, but a unit may.
      const unit = hold.units.has(key) ? key : [...hold.units].find((known) => known.toLowerCase() === key);
      if (unit === undefined) logUnknown({ unit: key.slice(0, 40) }, UNKNOWN);
      else amounts.push([unit, amount]);
    }
    if (amounts.length > 0) hold.report(Object.fromEntries(amounts));
  };
}

function membersOf(field: string): [string, number][] | undefined {
  try {
    const members = [...parseDictionary(field)].map(([key, [value]]) => [key, value]);
    return members.length > 0 && members.every(isAmount) ? members : undefined;
  } catch {
    return undefined;
  }
}

function isAmount(member: unknown[]): member is [string, number] {
  const [, value] = member;
  return typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= MAX_UNITS;
}
