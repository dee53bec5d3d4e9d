import type { LimitUsage } from '../engine/usage.ts';
import { Formats } from '../pages/formats.ts';
import type { Override } from '../policy/adjustment.ts';
import type { Agent } from './overview.ts';
import { TEXTS, type TextName, type Texts } from './texts.ts';

const RESET_TEXTS = { daily: 'resetsDaily', weekly: 'resetsWeekly', monthly: 'resetsMonthly' } as const;

/** The account page's texts, with the application's replacements. */
export class Words extends Formats<TextName> {
  constructor(locale: string, replacements: { [Name in keyof Texts]?: string | undefined }) {
    const given = Object.entries(replacements).filter(([, text]) => text !== undefined);
    super(locale, { ...TEXTS, ...Object.fromEntries(given) });
  }

  /**
   * An agent's name for use inside the page's own sentences, where an agent called "You" must not pass for the person.
   */
  name({ displayName, nameSource }: Agent): string {
    const name = displayName || this.say('unnamed');
    return nameSource === 'agent' || nameSource === 'id' ? this.say('quoted', { name }) : name;
  }

  /** When what is in use comes back. */
  resets({ period, resetsAt }: LimitUsage, now: number): string {
    if (period.kind === 'concurrent') return this.say('resetsConcurrent');
    if (period.kind === 'rolling') return this.say('resetsRolling', { when: this.until(now + period.perMs, now) });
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

  override({ until }: Override): string {
    if (until === undefined) return this.say('override');
    const date = new Date(until).toLocaleString(this.locale, {
      dateStyle: 'long',
      timeStyle: 'short',
      timeZone: 'UTC',
    });
    return this.say('overrideUntil', { date, zone: 'UTC' });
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
