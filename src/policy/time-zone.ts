import * as z from 'zod';

const ZONE_RULE = 'must be an IANA time zone, such as Europe/Berlin or UTC';

/** IANA names that look like abbreviations, and keep the time that people mean by them. */
const UNAMBIGUOUS = ['GMT', 'UCT', 'WET', 'CET', 'MET', 'EET', 'HST'];

/** What people mean by common abbreviations, for the fault's message. */
const MEANINGS: readonly (readonly [abbreviation: RegExp, zones: string])[] = [
  [/^BST$/, 'Europe/London or Asia/Dhaka'],
  [/^IST$/, 'Asia/Kolkata, Europe/Dublin or Asia/Jerusalem'],
  [/^E[SD]?T$/, 'America/New_York, America/Panama or Australia/Sydney'],
  [/^C[SD]?T$/, 'America/Chicago, America/Mexico_City or Asia/Shanghai'],
  [/^M[SD]?T$/, 'America/Denver or America/Phoenix'],
  [/^P[SD]?T$/, 'America/Los_Angeles or Asia/Manila'],
  [/^A[SD]T$/, 'America/Halifax, America/Puerto_Rico or Asia/Riyadh'],
  [/^AE[SD]?T$/, 'Australia/Sydney or Australia/Brisbane'],
  [/^CEST$/, 'Europe/Berlin or Europe/Paris'],
  [/^JST$/, 'Asia/Tokyo'],
];

function isTimeZone(timeZone: string): boolean {
  try {
    return Boolean(new Intl.DateTimeFormat('en-US', { timeZone }));
  } catch {
    return false;
  }
}

/** `Intl` takes many abbreviations, and picks one of their meanings in silence: to it, BST is Bangladesh's time. */
function faultIn(timeZone: string): string | undefined {
  const word = timeZone.toUpperCase();
  if (!/^[A-Z]{1,3}T$/.test(word) || UNAMBIGUOUS.includes(word)) return isTimeZone(timeZone) ? undefined : ZONE_RULE;
  const zones = MEANINGS.find(([abbreviation]) => abbreviation.test(word))?.[1] ?? 'Europe/London or America/New_York';
  return `${timeZone} is an ambiguous abbreviation; write the IANA name of your region, such as ${zones}`;
}

export const timeZoneSchema = z.string({ error: ZONE_RULE }).superRefine((timeZone, context) => {
  const fault = faultIn(timeZone);
  if (fault) context.addIssue(fault);
});
