// Why agents get 429. All of it is `GrantUsage.refusal` in words, and nothing is judged here.

import { html } from 'hono/html';
import { OVERHEAD_UNIT } from '../../model/limit.ts';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import { type User, userKey } from '../../policy/caller.ts';
import type { GrantRefusal, Remedy } from '../../quotas/refusals.ts';
import { addressOf, idsOf, subjectOf } from '../place.ts';
import { count, moment, words } from '../words.ts';
import { amountsInWords } from './adjustments.ts';
import { ago, type Column, linkToOne, panel, table } from './parts.ts';
import { filterOf, type Part, type View } from './view.ts';

/** A page asks about so many users, and shows so many agents. */
const MOST_USERS = 10;
const MOST_ROWS = 50;

const REMEDIES: Readonly<Record<Exclude<Remedy['kind'], 'share' | 'limit'>, string>> = {
  wait: 'Waiting, or a higher limit',
  'smaller-call': 'A smaller call, or a higher limit',
  'running-calls': 'Fewer calls at once',
  kept: 'Waiting. What is left is kept for quieter agents or users.',
};

interface RefusedGrant extends User {
  readonly agent: string;
  readonly refusal: GrantRefusal;
}

/** The refused agents of whomever the page is about. With none, there is a panel only for a user who was refused earlier. */
export function refusalsPanel(view: View): Part {
  const { access, place } = view;
  return panel({ id: 'refusals', title: 'Refused now', aside: 'Why calls get 429', kind: 'alarm' }, async () => {
    const users = await refusedUsers(view);
    const found = users.slice(0, MOST_USERS).map(async (user) => {
      const grants = (await access.usage(user))?.grants ?? [];
      return grants
        .filter(({ agent, operator }) => (place.agent ?? agent) === agent && (place.operator ?? operator) === operator)
        .flatMap(({ agent, refusal }) => (refusal ? [{ ...user, agent, refusal }] : []));
    });
    const rows = (await Promise.all(found)).flat();
    if (rows.length === 0) return place.user === undefined ? undefined : pastRefusals(view);
    const all = addressOf({ view: 'list', by: 'user', sort: 'refused', ...subjectOf(place) });
    const more = rows.length - MOST_ROWS;
    return html`${await table(columnsOf(view), rows.slice(0, MOST_ROWS), 'stacked')}
      ${more > 0 && html`<p class="foot">And ${count(more, 'more agent')}.</p>`}
      ${users.length > MOST_USERS && html`<p class="foot">Each of the <a href="${all}">other refused users</a> has the reason on their page.</p>`}`;
  });
}

/** Refusals in the traffic, with no reason beside them, would look unexplained. */
async function pastRefusals(view: View): Promise<Html | undefined> {
  const filter = { ...filterOf(view, '24h'), by: 'agent', sort: 'refused' } as const;
  const rows = (await view.access.report(filter).catch(unlessStoreFault)) ?? [];
  const calls = rows.reduce((sum, { refused }) => sum + refused, 0);
  if (calls === 0) return undefined;
  return html`<p class="body">No limit refuses an agent now. The agents had ${count(calls, 'refused call')} in the last 24
    hours. Unless a pause or a block was the cause, it was a limit that has room again, as after a burst.</p>`;
}

/** The page's own user, and then those who were refused most in the last hour, and in the last week. */
async function refusedUsers(view: View): Promise<User[]> {
  const reports = (['1h', '7d'] as const).map((range) =>
    view.access
      .report({ ...filterOf(view, range), by: 'user', sort: 'refused', limit: MOST_USERS + 1 })
      .catch(unlessStoreFault),
  );
  const rows = (await Promise.all(reports)).flatMap((report) => report ?? []);
  const users = [view.place, ...rows].flatMap((ids) => (ids.user === undefined ? [] : [idsOf('user', ids) as User]));
  return [...new Map(users.map((user) => [userKey(user), user])).values()];
}

function columnsOf(view: View): Column<RefusedGrant>[] {
  const { place } = view;
  const who = (grant: RefusedGrant): Html => {
    const isPagesUser = grant.user === place.user && grant.tenant === place.tenant;
    return html`${linkToOne(view, 'agent', grant)}${!isPagesUser && html`<small>for ${linkToOne(view, 'user', grant)}</small>`}`;
  };
  const labelled = (label: string, content: Html | string): Html =>
    html`<span class="phone">${label} </span>${content}`;
  return [
    { heading: 'Agent', kind: 'name', cell: who },
    { heading: 'Limit', kind: 'text', cell: ({ refusal }) => limitOf(view, refusal) },
    {
      heading: 'Since',
      kind: 'phrase',
      cell: ({ refusal: { since } }) =>
        labelled(
          'Since:',
          since === undefined ? 'Its next call' : html`${ago(view, since)}<small>${moment(since, view.now)}</small>`,
        ),
    },
    { heading: 'Passes', kind: 'phrase', cell: ({ refusal }) => labelled('Passes:', passingOf(view, refusal)) },
    { heading: 'What would help', kind: 'phrase', cell: ({ refusal }) => labelled('Would help:', remedyOf(refusal)) },
  ];
}

function limitOf(view: View, refusal: GrantRefusal): Html {
  const { limit, cost } = refusal;
  const measure = limit.unit === OVERHEAD_UNIT ? { ...limit, unit: 'messages' } : limit;
  // See `tenantAccess`.
  const size = Number.isNaN(limit.size) ? undefined : words.amount(measure, limit.size);
  // That a call is one request goes without saying.
  const { requests, ...rest } = cost ?? {};
  const asked = cost && amountsInWords(requests === 1 ? rest : cost);
  return html`${poolOf(view, refusal)}${size && html` <b>${size}</b>`}${asked && html`<small>Its last call asked for ${asked}</small>`}`;
}

function poolOf(view: View, { scope, owner, limit }: GrantRefusal): Html | string {
  const of = Number.isNaN(limit.size) ? '' : ' of';
  if (scope === 'grant') return 'Its own share of';
  if (scope === 'agents') return 'What all the user’s agents may use of';
  if (scope === 'user') return 'The user’s whole';
  if (scope === 'service') return `The service’s pool${of}`;
  if (owner === undefined) return `The unverified agents’ pool${of}`;
  return html`The pool for ${scope} ${linkToOne(view, scope, { [scope]: owner })}${of}`;
}

function passingOf({ now }: View, { reason, until, intermittent }: GrantRefusal): Html | string {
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
