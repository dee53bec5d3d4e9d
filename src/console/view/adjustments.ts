import { html } from 'hono/html';
import { administratorName, isByAdministrator } from '../../pages/authors.ts';
import type { Html } from '../../pages/html.ts';
import type { Adjustment, Override, TopUp } from '../../policy/adjustment.ts';
import type { Amounts } from '../../policy/cost.ts';
import { formatMoney, MONEY_UNIT } from '../../policy/money.ts';
import type { BlockTarget } from '../../policy/target.ts';
import { TOP_UP_ID_PREFIX } from '../changes.ts';
import { periodWords, sizeOf } from '../override-form.ts';
import { isSame } from '../place.ts';
import { measureName, moment, words } from '../words.ts';
import { actionButtons } from './actions.ts';
import { paged, rowsNeeded } from './paging.ts';
import { ago, badge, type Column, empty, heading, panel, subjectLinks, table, untrusted } from './parts.ts';
import type { Content, View } from './view.ts';

const BADGES = {
  block: badge('Block', 'danger'),
  override: badge('Override', 'warning'),
  'top-up': badge('Top-up', 'good'),
};

export function adjustmentsPage(view: View): Content {
  const list = panel({ id: 'in-force', title: 'Newest first' }, async () => {
    const adjustments = await view.access.adjustments({ tenant: view.place.tenant, limit: rowsNeeded(view) });
    if (adjustments.length === 0) {
      return empty('Nothing is in force', 'To make a change for a user, search for them and open their page.');
    }
    return paged(view, adjustments, (rows) => adjustmentsTable(view, rows));
  });
  return {
    title: 'In force',
    heading: heading('In force', 'The overrides and blocks that apply now, and the top-ups that have credit left'),
    panels: [list],
  };
}

/** What was set for exactly this target: not for a tenant's users, nor for the same user id in other tenants. */
export async function inForceFor({ access }: View, target: BlockTarget): Promise<Adjustment[]> {
  const found = await access.adjustments({ target });
  return found.filter((adjustment) => isSame(adjustment.target, target));
}

export function adjustmentsTable(view: View, adjustments: readonly Adjustment[]): Promise<Html> {
  const undo = (it: Adjustment): Promise<Html> =>
    actionButtons(view, [
      it.kind === 'block' && { action: 'unblock', target: it.target },
      it.kind === 'top-up' && { action: 'cancelTopUp', target: it.target, id: it.id },
      it.kind === 'override' && { action: 'clearOverride', target: it.target },
    ]);
  const endOf = (it: Adjustment): string =>
    it.kind === 'block' || it.until === undefined ? 'No end' : `Until ${moment(it.until, view.now)}`;
  const columns: Column<Adjustment>[] = [
    { heading: 'Kind', cell: ({ kind }) => BADGES[kind] },
    { heading: 'For', kind: 'name', cell: ({ target }) => subjectLinks(view, target) },
    {
      heading: 'Terms',
      kind: 'text',
      cell: (it) => html`${termsOf(it)}<small>${endOf(it)}${it.kind === 'top-up' && paymentOf(it)}</small>`,
    },
    { heading: 'Set by', kind: 'author', cell: ({ by, at }) => html`${author(by)}<small>${ago(view, at)}</small>` },
    { heading: 'Actions', kind: 'actions', cell: undo },
  ];
  return table(columns, adjustments, 'stacked');
}

export function author(by: string | undefined): Html {
  if (by === undefined) return html`<span class="quiet">Not named</span>`;
  // The role stands apart from the name, so that a long name cannot push it out of sight.
  return isByAdministrator({ by })
    ? html`${untrusted(administratorName(by))}<small>Tenant administrator</small>`
    : untrusted(by);
}

function termsOf(adjustment: Adjustment): string {
  if (adjustment.kind === 'block') return 'All calls are refused';
  return adjustment.kind === 'top-up' ? leftInWords(adjustment) : overrideInWords(adjustment);
}

/** A top-up's id, unless the console made it up. */
export function paymentOf({ id }: Pick<TopUp, 'id'>): Html | false {
  return id !== '' && !id.startsWith(TOP_UP_ID_PREFIX) && html` · ${untrusted(id)}`;
}

function leftInWords({ amounts, left = amounts }: TopUp): string {
  return `${amountsInWords(left)} left of ${amountsInWords(amounts)}`;
}

/** What staff entered is shown exactly, and not rounded to cents. */
function exactly(unit: string, amount: number): string {
  return unit === MONEY_UNIT ? formatMoney(amount) : words.quantity(unit, amount);
}

export function amountsInWords(amounts: Amounts): string {
  return Object.entries(amounts)
    .map(([unit, amount = 0]) => exactly(unit, amount))
    .join(' and ');
}

export function overrideInWords({
  plan,
  limits = [],
  renewsOn,
}: Pick<Override, 'plan' | 'limits' | 'renewsOn'>): string {
  const sizes = limits.map((written) => {
    const { unit, size } = sizeOf(written);
    if (size === 0) return 'Prepaid credit only';
    const amount = size === 'unlimited' ? `unlimited ${measureName(unit).toLowerCase()}` : exactly(unit, size);
    return `${amount} ${periodWords(written)}`.trim();
  });
  return [plan && `Plan ${plan}`, ...sizes, renewsOn && `billing day ${renewsOn}`].filter(Boolean).join(', ');
}
