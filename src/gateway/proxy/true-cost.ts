import { parseDictionary } from 'structured-headers';
import type { Hold } from '../../engine/hold.ts';
import type { RequestHeaders } from '../../engine/observers.ts';
import { MAX_UNITS } from '../../model/limit.ts';
import { isAmount } from '../../policy/cost.ts';
import { MONEY_UNIT, soundsLikeDollars } from '../../policy/money.ts';
import { type LogLine, throttledByTopic } from '../log-throttle.ts';
import { traceOf } from '../trace.ts';

export const COST_FIELD = 'grantquota-cost';

/** A member ends at a comma, but not at one in quotes or in a number: `tokens=5,000` must not pass for 5 tokens. */
const MEMBER = /(?:"(?:[^"\\]|\\.)*"|,(?=\d)|[^,])+/g;
const MAX_LOGGED_LENGTH = 60;

/**
 * Makes a function that passes the upstream's `Grantquota-Cost` on to a hold. Each member is read alone, so a bad
 * member is logged and the others count.
 */
export function costReporter(warn: LogLine): (hold: Hold, field: string, request: RequestHeaders) => void {
  const log = throttledByTopic(warn);
  return (hold, field, request) => {
    const amounts: [string, number][] = [];
    for (const written of field.match(MEMBER) ?? ['']) {
      // A dictionary's keys have no capitals, but a unit may.
      const member = written.trim().toLowerCase();
      const [key = ''] = member.split(/[=;:\s]/, 1);
      const unit = hold.units.has(key) ? key : [...hold.units].find((known) => known.toLowerCase() === key);
      const amount = amountIn(member, key);
      if (unit !== undefined && amount !== undefined) amounts.push([unit, amount]);
      else {
        const name = key.slice(0, MAX_LOGGED_LENGTH);
        const fields = { unit: name, member: written.trim().slice(0, MAX_LOGGED_LENGTH), ...traceOf(request) };
        log(name, fields, `a member of Grantquota-Cost was ignored: ${adviceFor(key, unit, hold.units)}`);
      }
    }
    if (amounts.length > 0) hold.report(Object.fromEntries(amounts));
  };
}

function amountIn(member: string, key: string): number | undefined {
  try {
    const value = parseDictionary(member).get(key)?.[0];
    return isAmount(value) ? (value as number) : undefined;
  } catch {
    return undefined;
  }
}

function adviceFor(key: string, unit: string | undefined, units: ReadonlySet<string>): string {
  if (unit !== undefined) return `write a whole number from 0 to ${MAX_UNITS} in digits alone, such as ${key}=1234`;
  const counted = `the policy counts only ${[...units].join(', ')}`;
  return soundsLikeDollars(key)
    ? `write money in millionths of a dollar, such as ${MONEY_UNIT}=20000 for $0.02; ${counted}`
    : `write a unit and a whole number, such as requests=2; ${counted}`;
}
