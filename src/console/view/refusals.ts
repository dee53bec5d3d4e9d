// Why agents get 429. All of it is `GrantUsage.refusal` and `lastRefusal` in words, and nothing is judged here.

import { html } from 'hono/html';
import { isUserScope, OVERHEAD_UNIT, type Scope } from '../../model/limit.ts';
import { DAY_MS } from '../../model/period.ts';
import { isPrepaid, needsTopUp } from '../../pages/credit.ts';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import { type Grant, type User, userKey } from '../../policy/caller.ts';
import type { GrantRefusal, Remedy } from '../../quotas/refusals.ts';
import type { GrantUsage } from '../../quotas/usage.ts';
import type { LastRefusal } from '../../settings/rows.ts';
import { addressOf, idsOf, subjectOf } from '../place.ts';
import { count, measureName, moment, periodName, words } from '../words.ts';
import { amountsInWords } from './adjustments.ts';
import { ago, type Column, linkToOne, panel, table } from './parts.ts';
import { filterOf, type Part, type View } from './view.ts';

/** How many users' usage a page reads, and how many agents it shows. */
const MAX_USERS = 10;
const MAX_ROWS = 50;

const REMEDIES: Readonly<Record<Exclude<Remedy['kind'], 'share' | 'limit'>, string>> = {
  wait: 'Waiting, or a higher limit',
  'smaller-call': 'A smaller call, or a higher limit',
  'running-calls': 'Fewer calls at once',
  kept: 'Waiting. What is left is kept for quieter agents or users.',
};

/** `prepaid` has the names of the user's prepaid budgets. */
type UsersGrant = User & GrantUsage & { readonly prepaid: readonly string[] };
type RefusedNow = UsersGrant & { readonly refusal: GrantRefusal };
type RefusedEarlier = UsersGrant & { readonly lastRefusal: LastRefusal };

/** The agents of whomever the page is about that are refused now, and those that were in the last day. */
export function refusalPanels(view: View): Part[] {
  const { access, place, now } = view;
  const users = refusedUsers(view);
  const grants = users.then(async (all): Promise<UsersGrant[]> => {
    const found = all.slice(0, MAX_USERS).map(async (user) => {
      const { grants = [], limits = [] } = (await access.usage(user)) ?? {};
      const prepaid = limits.filter(isPrepaid).map(({ name }) => name);
      return grants.map((grant) => ({ ...user, ...grant, prepaid }));
    });
    return (await Promise.all(found))
      .flat()
      .filter(({ agent, operator }) => (place.agent ?? agent) === agent && (place.operator ?? operator) === operator);
  });

  async function listOf<Row>(columns: readonly Column<Row>[], rows: readonly Row[]): Promise<Html | undefined> {
    if (rows.length === 0) return undefined;
    const all = addressOf({ view: 'list', by: 'user', sort: 'refused', ...subjectOf(place) });
    const more = rows.length - MAX_ROWS;
    return html`${await table(columns, rows.slice(0, MAX_ROWS), 'stacked')}
      ${more > 0 && html`<p class="foot">And ${count(more, 'more agent')}.</p>`}
      ${(await users).length > MAX_USERS && html`<p class="foot">Each of the <a href="${all}">other refused users</a> has the reason on their page.</p>`}`;
  }

  return [
    panel({ id: 'refusals', title: 'Refused now', aside: 'Why calls get 429', kind: 'alarm' }, async () => {
      const rows = (await grants).flatMap(({ refusal, ...grant }) => (refusal ? { ...grant, refusal } : []));
      return listOf(columnsOf(view), rows);
    }),
    panel({ id: 'earlier', title: 'Refused earlier', aside: 'In the last 24 hours' }, async () => {
      // If a store is away, the panel above says so.
      const rows = (await grants.catch(unlessStoreFault))?.flatMap(({ refusal, lastRefusal, ...grant }) =>
        !refusal && lastRefusal && lastRefusal.at > now - DAY_MS ? { ...grant, lastRefusal } : [],
      );
      return listOf(earlierColumnsOf(view), rows ?? []);
    }),
  ];
}

/** The page's own user, and then those who were refused most in the last hour, and in the last week. */
async function refusedUsers(view: View): Promise<User[]> {
  const reports = (['1h', '7d'] as const).map((range) =>
    view.access
      .report({ ...filterOf(view, range), by: 'user', sort: 'refused', limit: MAX_USERS + 1 })
      .catch(unlessStoreFault),
  );
  const rows = (await Promise.all(reports)).flatMap((report) => report ?? []);
  const users = [view.place, ...rows].flatMap((ids) => (ids.user === undefined ? [] : [idsOf('user', ids) as User]));
  return [...new Map(users.map((user) => [userKey(user), user])).values()];
}

function agentColumn(view: View): Column<Grant> {
  const cell = (grant: Grant): Html => {
    const isPagesUser = grant.user === view.place.user && grant.tenant === view.place.tenant;
    return html`${linkToOne(view, 'agent', grant)}${!isPagesUser && html`<small>for ${linkToOne(view, 'user', grant)}</small>`}`;
  };
  return { heading: 'Agent', kind: 'name', cell };
}

function labelled(label: string, content: Html | string): Html {
  return html`<span class="phone">${label} </span>${content}`;
}

function timeOf(view: View, at: number): Html {
  return html`${ago(view, at)}<small>${moment(at, view.now)}</small>`;
}

function earlierColumnsOf(view: View): Column<RefusedEarlier>[] {
  const limitIn = ({ lastRefusal: { scope, limit }, operator, tenant }: RefusedEarlier): Html => {
    const name =
      limit.unit === OVERHEAD_UNIT ? 'messages' : measureName(limit.unit === 'requests' ? 'calls' : limit.unit);
    return html`${poolOf(view, scope, scope === 'tenant' ? tenant : operator, true)} <b>${name.toLowerCase()} ${periodName(limit.period)}</b>`;
  };
  return [
    agentColumn(view),
    { heading: 'Limit', kind: 'text', cell: limitIn },
    { heading: 'From', kind: 'phrase', cell: ({ lastRefusal }) => labelled('From:', timeOf(view, lastRefusal.since)) },
    { heading: 'To', kind: 'phrase', cell: ({ lastRefusal }) => labelled('To:', timeOf(view, lastRefusal.at)) },
  ];
}

function columnsOf(view: View): Column<RefusedNow>[] {
  return [
    agentColumn(view),
    { heading: 'Limit', kind: 'text', cell: (row) => limitOf(view, row) },
    {
      heading: 'Since',
      kind: 'phrase',
      cell: ({ refusal: { since } }) => labelled('Since:', since === undefined ? 'Its next call' : timeOf(view, since)),
    },
    { heading: 'Passes', kind: 'phrase', cell: ({ refusal }) => labelled('Passes:', passingOf(view, refusal)) },
    { heading: 'What would help', kind: 'phrase', cell: ({ refusal }) => labelled('Would help:', remedyOf(refusal)) },
  ];
}

function limitOf(view: View, { refusal, prepaid }: RefusedNow): Html {
  const { scope, owner, limit, cost } = refusal;
  const isCredit = needsTopUp(refusal) || (isUserScope(scope) && prepaid.includes(limit.name));
  const measure = limit.unit === OVERHEAD_UNIT ? { ...limit, unit: 'messages' } : limit;
  // A tenant's administrator gets NaN for the size of an operator's or the service's pool.
  const amount = Number.isNaN(limit.size) ? undefined : words.amount(measure, limit.size);
  const size = isCredit ? 'prepaid credit' : amount;
  // That a call is one request goes without saying.
  const { requests, ...rest } = cost ?? {};
  const asked = cost && amountsInWords(requests === 1 ? rest : cost);
  return html`${poolOf(view, scope, owner, size !== undefined)}${size && html` <b>${size}</b>`}${asked && html`<small>Its last call asked for ${asked}</small>`}`;
}

function poolOf(view: View, scope: Scope, owner: string | undefined, isLimitNamed: boolean): Html | string {
  const of = isLimitNamed ? ' of' : '';
  if (scope === 'grant') return 'Its own share of';
  if (scope === 'agents') return 'What all the user’s agents may use of';
  if (scope === 'user') return 'The user’s whole quota of';
  if (scope === 'service') return `The service’s pool${of}`;
  if (owner === undefined) return `The unverified agents’ pool${of}`;
  return html`The pool for ${scope} ${linkToOne(view, scope, { [scope]: owner })}${of}`;
}

function passingOf({ now }: View, refusal: GrantRefusal): Html | string {
  const { reason, until, intermittent } = refusal;
  if (needsTopUp(refusal)) return 'After a top-up';
  if (reason === 'too-costly') return 'Never: the call does not fit';
  if (intermittent) return 'Now and then, as units expire';
  if (until === undefined) return 'When running calls end';
  // A wait of a few milliseconds would be "in 0 seconds".
  return html`${words.until(Math.max(until, now + 1000), now)}<small>${moment(until, now)}</small>`;
}

function remedyOf({ remedy, scope, owner }: GrantRefusal): string {
  if (remedy.kind === 'share')
    return `A share of ${remedy.share}, which the user can set${remedy.thenWait ? ', and then a wait' : ''}`;
  if (remedy.kind !== 'limit') return REMEDIES[remedy.kind];
  if (owner !== undefined) return `A top-up or an override for the ${scope}`;
  return scope === 'service' || scope === 'operator' ? 'A higher limit in the policy' : 'A top-up or an override';
}
