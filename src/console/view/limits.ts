import { html } from 'hono/html';
import { isPrepaid } from '../../pages/credit.ts';
import type { Html } from '../../pages/html.ts';
import type { Subject } from '../../policy/target.ts';
import type { PoolUsage } from '../../quotas/pools.ts';
import type { LimitUsage } from '../../quotas/usage.ts';
import { addressOf, isSame } from '../place.ts';
import { count, percentOf, words } from '../words.ts';
import { paged } from './paging.ts';
import { badge, empty, heading, meter, panel, subjectLinks } from './parts.ts';
import type { Content, Part, View } from './view.ts';

const SHOWN_POOLS = 12;
const NEARLY_FULL = 0.8;
const PERIODS = { daily: 'today', weekly: 'this week', monthly: 'this month' };

/** The limits of one user, tenant or operator, with their use. */
export async function limitsOf(
  { access }: View,
  { user, tenant, operator }: Subject,
): Promise<readonly (LimitUsage | PoolUsage)[]> {
  if (user !== undefined) return (await access.usage({ user, tenant }))?.limits ?? [];
  if (tenant !== undefined) return access.pools({ tenant });
  return (await access.pools()).filter(
    ({ scope, owner }) => scope === 'operator' && isSame({ operator: owner }, { operator }),
  );
}

export function limitsPanel(view: View, limits: Promise<readonly (LimitUsage | PoolUsage)[]>): Part {
  return panel({ id: 'limits', title: 'Limits now' }, async () => {
    const gauges = (await limits).map((limit) => gauge(view, limit, html`${nameOf(limit)}`));
    return gauges.length > 0 ? html`<ul class="gauges">${gauges}</ul>` : undefined;
  });
}

/** A budget is named by its own size, without credit. */
function nameOf(limit: LimitUsage | PoolUsage): string {
  return isPrepaid(limit) ? 'Prepaid credit' : words.amount(limit, limit.limit - (limit.toppedUp ?? 0));
}

export function poolsPanel(view: View): Part {
  return panel({ id: 'pools', title: 'Shared pools', aside: 'Right now, fullest first' }, async () => {
    const pools = await view.access.pools();
    if (pools.length === 0) {
      const help = html`Limits under <code>operators</code>, <code>tenant</code> or <code>service</code> in the policy
        span users. How full they are shows here.`;
      return view.access.tenant === undefined ? empty('No shared pools', help) : undefined;
    }
    const more = pools.length - SHOWN_POOLS;
    return html`${poolGauges(view, pools.slice(0, SHOWN_POOLS))}
      ${more > 0 && html`<p class="foot">And <a href="${addressOf({ view: 'pools' })}">${count(more, 'emptier pool')}</a>.</p>`}`;
  });
}

export function poolsPage(view: View): Content {
  const list = panel({ id: 'pools', title: 'Fullest first' }, async () =>
    paged(view, await view.access.pools(), (pools) => poolGauges(view, pools)),
  );
  const about = 'Of tenants with the same limits, only the busiest are listed. Each tenant’s page has its pools.';
  return { title: 'Shared pools', heading: heading('Shared pools', about), panels: [list] };
}

function poolGauges(view: View, pools: readonly PoolUsage[]): Html {
  return html`<ul class="gauges">${pools.map((pool) => gauge(view, pool, ownerOf(view, pool)))}</ul>`;
}

function ownerOf(view: View, { scope, owner }: PoolUsage): Html {
  if (owner !== undefined) return subjectLinks(view, { [scope]: owner });
  return html`${scope === 'service' ? 'The whole service' : 'Unverified agents'}`;
}

function gauge({ now }: View, limit: LimitUsage | PoolUsage, name: Html): Html {
  const { used, limit: size, credit = 0, shadow } = limit;
  const figure = isPrepaid(limit) ? `${words.figure(limit, credit)} left` : percentOf(used, size);
  return html`<li>
    <p class="gauge"><span>${name}</span>${shadow && badge('Shadow')}<b>${figure}</b></p>
    ${meter(used, size, toneOf(used, size))}<p class="note">${factsOf(limit, now).filter(Boolean).join(' · ')}</p>
  </li>`;
}

function factsOf(limit: LimitUsage | PoolUsage, now: number): (string | false)[] {
  const { unit, period, resetsAt, limit: size, toppedUp, credit = 0 } = limit;
  const [used, isPool] = [words.figure(limit, limit.used), 'scope' in limit];
  const plain = `${used} ${isPool ? `of ${words.amount(limit, size)}` : 'used'}`;
  if (period.kind !== 'calendar') return [plain];
  if (isPrepaid(limit)) return [isPool && 'Prepaid', `${used} used ${PERIODS[period.resets]}`];
  const resets = resetsAt !== undefined && `resets ${words.until(resetsAt, now)}`;
  if (toppedUp === undefined) return [plain, resets];
  const raised = `${used} of ${words.quantity(unit, size)} ${PERIODS[period.resets]}`;
  return [raised, `${words.quantity(unit, credit)} of credit left`, resets];
}

export function toneOf(used: number, size: number): string {
  if (used >= size) return 'full';
  return used >= size * NEARLY_FULL ? 'nearly' : '';
}
