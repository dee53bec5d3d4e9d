import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import type { Override } from '../../policy/adjustment.ts';
import { isTenant, type Target } from '../../policy/target.ts';
import { limitFields, NEW_PERIODS } from '../override-form.ts';
import { type Overrides, overridesOf, shownFields } from '../override-losses.ts';
import { measureName, moment, words } from '../words.ts';
import { targetName } from './actions.ts';
import { overrideInWords } from './adjustments.ts';
import { endInput, hidden, input, select } from './fields.ts';
import { limitsOf } from './limits.ts';
import { ago, untrusted } from './parts.ts';
import { filterOf, type View } from './view.ts';

export async function overrideFields(view: View, target: Target): Promise<Html> {
  const { plans, units, shadow } = view.access;
  // A new form needs the store, since it would otherwise lack the earlier terms.
  const reading = Promise.all([limitsOf(view, target), overridesOf(view, target)]);
  const [limits = [], overrides] = (await (view.typed ? reading.catch(unlessStoreFault) : reading)) ?? [];
  const earlier = overrides?.own ?? overrides?.inherited;
  // An override would put a limit that is only being tried out into force.
  const present = limits.filter((limit) => shadow || !limit.shadow);
  const sizes = limitFields(present, earlier, view.typed).map(({ name, unit, period, value, present }) => {
    const help =
      present === undefined
        ? undefined
        : `Now ${words.figure({ unit }, present)}${present === 0 ? ', which is prepaid' : ''}`;
    return input(view, { name, label: `${measureName(unit)} ${period}`, value, help });
  });
  const planField = { name: 'plan', label: 'Plan', value: earlier?.plan };
  const planOptions = [['', 'The usual plan'] as const, ...plans.map((plan) => [plan, plan] as const)];
  const dayField = {
    name: 'renewsOn',
    label: 'Billing day',
    value: earlier?.renewsOn?.toString(),
    help: 'From 1 to 31, for the pool’s monthly budgets',
  };
  return html`${await unknownPlanWarning(view, target)}<p>Enter a size, or “unlimited”, for each limit that should differ. The others follow the policy.</p>
    ${overrides && effects(view, overrides)}${hidden(shownFields(view, overrides))}
    ${sizes.length > 0 && html`<div class="fields">${sizes}</div>`}
    <div class="fields">
      ${plans.length > 0 && !('operator' in target) && select(view, planField, planOptions)}
      ${isTenant(target) && input(view, dayField)}
      ${endInput(view, 'Empty: until it is cleared', earlier?.until)}
    </div>
    <details ${(sizes.length === 0 || view.typed?.get('size')) && 'open'}><summary>Add a limit</summary>
      <p class="note">It applies beside the limits of other periods, and raises none of them.</p><div class="fields">
      ${input(view, { name: 'size', label: 'Size' })}
      ${select(
        view,
        { name: 'unit', label: 'Unit' },
        units.map((unit) => [unit, measureName(unit)]),
      )}
      ${select(
        view,
        { name: 'period', label: 'Period', value: 'per minute' },
        Object.keys(NEW_PERIODS).map((it) => [it, it]),
      )}
    </div></details>`;
}

export async function clearingFields(view: View, target: Target): Promise<Html> {
  const overrides = await overridesOf(view, target);
  const { own, inherited, inTenants } = overrides;
  return html`${own ? overrideLine(view, 'This clears', own) : html`<p>It has no override of its own now.</p>`}
    ${inherited && overrideLine(view, 'What applies then is', inherited)}
    ${inTenants.map((other) => overrideLine(view, 'This leaves', other))}
    <p>${!inherited && 'The usual limits apply again.'} Use so far still counts.</p>${hidden(shownFields(view, overrides))}`;
}

/** The sizes beside the fields would be the default plan's, and an override of them might cut a larger plan. */
async function unknownPlanWarning(view: View, target: Target): Promise<Html | undefined> {
  if (!('user' in target) || view.access.plans.length === 0) return undefined;
  const filter = { ...target, from: filterOf(view, '30d').from, limit: 1 };
  if ((await view.access.report({ by: 'user', ...filter }).catch(unlessStoreFault))?.length !== 0) return undefined;
  return html`<p class="caution">No call of the last 30 days tells this user’s plan, so their limits may be other than
    those shown. A size that you enter applies on any plan.</p>`;
}

/** What saving does to each override that is there. */
function effects(view: View, { own, inherited, inTenants }: Overrides): Html {
  return html`${own && overrideLine(view, 'This replaces', own)}
    ${inherited && overrideLine(view, 'In this tenant, this hides', inherited)}
    ${inTenants.map((other) => overrideLine(view, 'This does not apply beside', other))}`;
}

function overrideLine(view: View, effect: string, override: Override): Html {
  const { target, until, by, at } = override;
  const end = until === undefined ? 'with no end' : `until ${moment(until, view.now)}`;
  return html`<p class="earlier">${effect} the override of ${targetName(view, target)}:
    <b>${overrideInWords(override)}</b>, ${end}. Set ${ago(view, at)}${by !== undefined && html` by ${untrusted(by)}`}.</p>`;
}
