import { isPrepaid } from '../pages/credit.ts';
import { Formats } from '../pages/formats.ts';
import type { Override, TopUp } from '../policy/adjustment.ts';
import type { AgentKey } from '../policy/agent-key.ts';
import type { LimitUsage } from '../quotas/usage.ts';
import type { Agent } from './overview.ts';
import { TEXTS, type TextName, type Texts } from './texts.ts';

const PERIOD_TEXTS = { daily: 'today', weekly: 'thisWeek', monthly: 'thisMonth' } as const;

const MAX_EXPIRIES_SHOWN = 3;

/** The account page's texts, with the application's replacements. */
export class Words extends Formats<TextName> {
  readonly #lists: Intl.ListFormat;

  constructor(locale: string, replacements: { [Name in keyof Texts]?: string | undefined }) {
    const given = Object.entries(replacements).filter(([, text]) => text !== undefined);
    // A translation that has words for one rolling limit is not left with English for the others.
    const rollingDays = replacements.rolling ?? TEXTS.rollingDays;
    super(locale, { ...TEXTS, rollingDays, ...Object.fromEntries(given) });
    this.#lists = new Intl.ListFormat(locale);
  }

  /**
   * An agent's name for use inside the page's own sentences, where an agent called "You" must not pass for the person.
   */
  name({ displayName, nameSource }: Agent): string {
    const name = displayName || this.say('unnamed');
    return nameSource === 'agent' || nameSource === 'id' ? this.say('quoted', { name }) : name;
  }

  /** What follows the figure of a limit's use, such as "of $20 used today". */
  used(limit: LimitUsage): string {
    const values = { limit: this.amount(limit, limit.limit), amount: this.quantity(limit.unit, limit.limit) };
    const period = this.#budgetPeriod(limit);
    if (period) return this.say('usedBudget', { ...values, period });
    return this.say(limit.period.kind === 'concurrent' ? 'usedConcurrent' : 'used', values);
  }

  /** Such as "$3 used this month." */
  spent(limit: LimitUsage): string {
    return this.say('spent', {
      amount: this.quantity(limit.unit, limit.used),
      period: this.#budgetPeriod(limit) ?? '',
    });
  }

  /** The credit that a budget includes, and when any of it expires. A prepaid budget's own figure is its credit. */
  credit(limit: LimitUsage, topUps: readonly TopUp[] = []): string | undefined {
    const { unit, credit } = limit;
    if (!credit) return undefined;
    const byEnd = new Map<number, number>();
    for (const { until, left } of topUps) {
      if (until !== undefined && left?.[unit]) byEnd.set(until, left[unit] + (byEnd.get(until) ?? 0));
    }
    const ends = [...byEnd]
      .sort(([a], [b]) => a - b)
      .slice(0, MAX_EXPIRIES_SHOWN)
      .map(([until, left]) => this.say('creditEnds', { amount: this.quantity(unit, left), ...this.#moment(until) }));
    const included = isPrepaid(limit) ? [] : [this.say('toppedUp', { amount: this.quantity(unit, credit) })];
    return [...included, ...ends].join(' ');
  }

  /** The caption of an agent's use, such as "Used today". */
  useCaption(limit: LimitUsage, { surplus }: Agent): string {
    const period = this.#budgetPeriod(limit);
    if (period) return this.say(surplus ? 'useBudgetShared' : 'useBudget', { period });
    return this.say(surplus ? 'useShared' : 'useNow');
  }

  #budgetPeriod(limit: LimitUsage): string | undefined {
    if (limit.period.kind !== 'calendar') return undefined;
    return this.say(isBillingMonth(limit) ? 'thisBillingMonth' : PERIOD_TEXTS[limit.period.resets]);
  }

  /** When what has been used comes back, if there is a time to tell. */
  resets(limit: LimitUsage, now: number): string | undefined {
    const { period, resetsAt, used } = limit;
    if (period.kind === 'rolling' && used > 0) return this.say('resetsRolling', { period: this.window(period.perMs) });
    if (period.kind !== 'calendar' || resetsAt === undefined) return undefined;
    const { resets, timeZone } = period;
    const weekday = resets === 'weekly' ? 'long' : undefined;
    const date = new Date(resetsAt).toLocaleDateString(this.locale, {
      timeZone,
      weekday,
      month: 'long',
      day: 'numeric',
    });
    const values = { when: this.until(resetsAt, now), date, zone: this.#zone(timeZone) };
    if (resets === 'daily') return this.say('resetsDaily', values);
    // A replacement for `resetsMonthly` may speak of the first of the month.
    return this.say(resets === 'monthly' && !isBillingMonth(limit) ? 'resetsMonthly' : 'resetsOn', values);
  }

  /** What agents cannot take under each limit, if there is any such part. */
  reserves(limits: readonly LimitUsage[]): string | undefined {
    const amounts = limits.filter(({ reserve }) => reserve > 0).map((limit) => this.amount(limit, limit.reserve));
    return amounts.length > 0 ? this.say('reserveHelp', { amount: this.#lists.format(amounts) }) : undefined;
  }

  override({ until }: Override): string {
    return until === undefined ? this.say('override') : this.say('overrideUntil', this.#moment(until));
  }

  /** When a key was made, and when it ends. */
  keyLife({ at, until }: AgentKey, now: number): string {
    const when = this.ago(at, now);
    return until === undefined ? this.say('keyLasts', { when }) : this.say('keyEnds', { when, ...this.#moment(until) });
  }

  #moment(at: number): { date: string; zone: string } {
    const date = new Date(at).toLocaleString(this.locale, { dateStyle: 'long', timeStyle: 'short', timeZone: 'UTC' });
    return { date, zone: 'UTC' };
  }

  /** Such as "Eastern Time" for America/New_York. */
  #zone(timeZone: string): string {
    if (timeZone === 'UTC') return timeZone;
    const format = new Intl.DateTimeFormat(this.locale, { timeZone, timeZoneName: 'longGeneric' });
    return format.formatToParts().find(({ type }) => type === 'timeZoneName')?.value ?? timeZone;
  }

  lastSeen(at: number | undefined, now: number): string {
    return at === undefined ? this.say('neverSeen') : this.say('lastSeen', { when: this.ago(at, now) });
  }
}

/** Whether this is a monthly budget that renews on another day than the first. */
function isBillingMonth({ period, resetsAt }: LimitUsage): boolean {
  if (period.kind !== 'calendar' || period.resets !== 'monthly' || resetsAt === undefined) return false;
  return new Date(resetsAt).toLocaleDateString('en-US', { timeZone: period.timeZone, day: 'numeric' }) !== '1';
}
