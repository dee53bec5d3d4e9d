// A target has one override, and a user's override in a tenant hides their override with no tenant. So saving or
// clearing can lose somebody's terms, and is done only once the form has shown what will be lost.

import { isDeepStrictEqual } from 'node:util';
import type { Override } from '../policy/adjustment.ts';
import type { Target } from '../policy/target.ts';
import type { OverrideTerms } from '../quotas/adjustments/controls.ts';
import { digestOf } from '../settings/digest.ts';
import type { StaffChange } from './changes.ts';
import { Failure } from './failure.ts';
import { isSame } from './place.ts';
import type { View } from './view/view.ts';
import { moment } from './words.ts';

/** A hidden field, with the `fingerprintOf` the override that the form showed. */
const SHOWN_FIELD = 'shown';
/** A hidden field, with the end that the form has warned of. */
const WARNED_FIELD = 'warned';

export interface Overrides {
  readonly own: Override | undefined;
  /** For a user in a tenant: their override with no tenant, which applies unless they have their own. */
  readonly inherited: Override | undefined;
  /** For a user with no tenant: their overrides in tenants, which apply there instead. */
  readonly inTenants: readonly Override[];
}

export async function overridesOf({ access }: View, target: Target): Promise<Overrides> {
  const anywhere = 'user' in target ? { user: target.user } : target;
  const all = (await access.adjustments({ target: anywhere })).filter((it) => it.kind === 'override');
  const own = all.find((it) => isSame(it.target, target));
  const others = all.filter((it) => it !== own);
  return isSame(anywhere, target)
    ? { own, inherited: undefined, inTenants: others }
    : { own, inherited: others.find((it) => isSame(it.target, anywhere)), inTenants: [] };
}

/** The hidden fields by which `checkLosses` knows what a form has shown. Only a warning moves them on. */
export function shownFields(
  { typed, failure }: View,
  overrides: Overrides | undefined,
): Record<string, string | undefined> {
  const sent = (field: string): string | undefined => typed?.get(field) ?? undefined;
  if (overrides === undefined || (typed && failure?.code !== 'loses-override'))
    return { [SHOWN_FIELD]: sent(SHOWN_FIELD), [WARNED_FIELD]: sent(WARNED_FIELD) };
  return { [SHOWN_FIELD]: fingerprintOf(overrides), [WARNED_FIELD]: sent('until') };
}

function fingerprintOf({ own, inherited }: Overrides): string {
  // A process that has read an override from the store has its keys in another order than the one that wrote it.
  const { at, plan, limits, renewsOn, until } = own ?? inherited ?? {};
  return digestOf(at, plan, limits, renewsOn, until);
}

/** Whether saving these terms would end the target's own override sooner than it ends now. */
function endsSooner({ own }: Overrides, until: OverrideTerms['until']): boolean {
  // The form has no seconds.
  return own !== undefined && until !== undefined && Number(until) + 60_000 <= (own.until ?? Infinity);
}

/** Rejects with a warning that the form has not given yet. The form is then shown again, and can be sent as it is. */
export async function checkLosses(view: View, change: StaffChange, form: URLSearchParams): Promise<void> {
  if (change.action !== 'override' && change.action !== 'clearOverride') return;
  if (!(await view.access.may(change))) throw new Failure('forbidden');
  const overrides = await overridesOf(view, change.target);
  const { own, inherited } = overrides;
  const terms = change.action === 'override' ? change.terms : undefined;
  const lost = terms ? (own ?? inherited) : own;
  // A form that is sent twice finds its own terms in force.
  if (lost === undefined || (terms && hasTerms(lost, terms))) return;

  const warnings = [
    form.has(SHOWN_FIELD) &&
      form.get(SHOWN_FIELD) !== fingerprintOf(overrides) &&
      'The override below was set after you opened this form, and would be lost.',
    endsSooner(overrides, terms?.until) &&
      form.get(WARNED_FIELD) !== form.get('until') &&
      `The override below ${lost.until === undefined ? 'has no end' : `lasts until ${moment(lost.until, view.now)}`}. ` +
        `Yours takes its place, so on ${moment(Number(terms?.until), view.now)} all of it would end, and none of it come back.`,
  ].filter(Boolean);
  if (warnings.length > 0) throw new Failure('loses-override', `${warnings.join(' ')} To go on, send this form again.`);
}

function hasTerms(override: Override, terms: OverrideTerms): boolean {
  const saved = { ...terms, renewsOn: terms.renewsOn ?? override.renewsOn };
  return (['plan', 'limits', 'renewsOn', 'until'] as const).every((key) =>
    isDeepStrictEqual(override[key], saved[key]),
  );
}
