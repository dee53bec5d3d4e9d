import type { LimitUsage } from '../engine/usage.ts';
import { MONEY_UNIT } from '../policy/money.ts';
import { MONEY_FORMATS } from './dollars.ts';
import type { Agent } from './overview.ts';
import { PLACEHOLDER, TEXTS, type TextName, type Texts } from './texts.ts';

const TIME_UNITS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
  ['second', 1000],
] as const;

const RESET_TEXTS = { daily: 'resetsDaily', weekly: 'resetsWeekly', monthly: 'resetsMonthly' } as const;

/** Texts, figures and times in the page's language. All of it is plain text, to be escaped where it is shown. */
export class Words {
  readonly locale: string;
  readonly #texts: Partial<Record<TextName, string | undefined>>;
  readonly #numbers: Intl.NumberFormat;
  readonly #dollars: Intl.NumberFormat;
  readonly #smallDollars: Intl.NumberFormat;
  readonly #times: Intl.RelativeTimeFormat;

  constructor(locale: string, texts: { [Name in keyof Texts]?: string | undefined }) {
    this.locale = locale;
    this.#texts = texts;
    this.#numbers = new Intl.NumberFormat(locale);
    this.#dollars = new Intl.NumberFormat(locale, MONEY_FORMATS.usual);
    this.#smallDollars = new Intl.NumberFormat(locale, MONEY_FORMATS.small);
    this.#times = new Intl.RelativeTimeFormat(locale);
  }

  say(name: TextName, values: Record<string, string | number> = {}): string {
    return (this.#texts[name] ?? TEXTS[name]).replace(PLACEHOLDER, (placeholder, key: string) => {
      const value = values[key] ?? placeholder;
      return typeof value === 'number' ? this.number(value) : value;
    });
  }

  number(value: number): string {
    return this.#numbers.format(value);
  }

  /** So many of a limit's units, with no word after them: "1,500", or "$1.50" for money. */
  figure({ unit }: LimitUsage, units: number): string {
    if (unit !== MONEY_UNIT) return this.number(units);
    return (units < MONEY_FORMATS.smallBelow ? this.#smallDollars : this.#dollars).format(units / 1e6);
  }

  /**
   * An agent's name for use inside the page's own sentences, where an agent called "You" must not pass for the person.
   */
  name({ displayName, nameSource }: Agent): string {
    const name = displayName || this.say('unnamed');
    return nameSource === 'agent' || nameSource === 'id' ? this.say('quoted', { name }) : name;
  }

  /** Such as "50 calls per minute". `figure` stands in for the number. */
  amount(limit: LimitUsage, units: number, figure: string = this.figure(limit, units)): string {
    const { unit, period } = limit;
    const noun = unit === 'requests' ? this.say(units === 1 ? 'call' : 'calls') : unit.replaceAll('_', ' ');
    const amount = unit === MONEY_UNIT ? figure : `${figure} ${noun}`;
    if (period.kind === 'rolling') return this.say('rolling', { amount, period: this.#window(period.perMs) });
    return this.say(period.kind === 'calendar' ? period.resets : 'concurrent', { amount });
  }

  /** When a budget starts afresh. A rate never does. */
  resets({ period, resetsAt }: LimitUsage): string | undefined {
    if (period.kind !== 'calendar') return undefined;
    const { resets, timeZone } = period;
    const zone = this.#zone(timeZone);
    if (resets === 'monthly' && resetsAt !== undefined) {
      const end = new Date(resetsAt);
      const date = end.toLocaleDateString(this.locale, { timeZone, month: 'long', day: 'numeric' });
      const isFirst = end.toLocaleDateString('en-US', { timeZone, day: 'numeric' }) === '1';
      if (!isFirst) return this.say('resetsOn', { date, zone });
    }
    return this.say(RESET_TEXTS[resets], { zone });
  }

  /** Such as "Eastern Time" for America/New_York. */
  #zone(timeZone: string): string {
    if (timeZone === 'UTC') return timeZone;
    const format = new Intl.DateTimeFormat(this.locale, { timeZone, timeZoneName: 'longGeneric' });
    return format.formatToParts().find(({ type }) => type === 'timeZoneName')?.value ?? timeZone;
  }

  lastSeen(at: number | undefined, now: number): string {
    if (at === undefined) return this.say('neverSeen');
    const [unit, unitMs] = TIME_UNITS.find(([, size]) => now - at >= size) ?? ['second', 1000];
    const when = unit === 'second' ? this.say('justNow') : this.#times.format(-Math.floor((now - at) / unitMs), unit);
    return this.say('lastSeen', { when });
  }

  #window(perMs: number): string {
    const [unit, unitMs] = TIME_UNITS.find(([, size]) => perMs % size === 0) ?? ['second', 1000];
    const format = new Intl.NumberFormat(this.locale, { style: 'unit', unit, unitDisplay: 'long' });
    const alone = perMs === unitMs && format.formatToParts(1).find(({ type }) => type === 'unit')?.value;
    return alone || format.format(perMs / unitMs);
  }
}
