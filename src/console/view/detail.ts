import { html } from 'hono/html';
import { isByAdministrator } from '../../pages/authors.ts';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import type { Adjustment, Block } from '../../policy/adjustment.ts';
import type { BlockTarget } from '../../policy/target.ts';
import type { Usage } from '../../quotas/usage.ts';
import type { Intent } from '../changes.ts';
import { Failure } from '../failure.ts';
import { idsOf, isSame, type Kind } from '../place.ts';
import { KIND_NAMES, visible } from '../words.ts';
import { actionButtons } from './actions.ts';
import { adjustmentsTable, inForceFor } from './adjustments.ts';
import { recentChangesPanel } from './audit.ts';
import { grantsPanel } from './grants.ts';
import { keysPanel } from './keys.ts';
import { limitsOf, limitsPanel } from './limits.ts';
import { loopsPanel } from './loops.ts';
import { badge, blockBadge, linkToOne, panel, rangeChoices } from './parts.ts';
import { topPanel } from './rankings.ts';
import { refusalPanels } from './refusals.ts';
import { neverCalled, spellingsOf } from './spellings.ts';
import { trafficPanel } from './traffic.ts';
import { type Content, filterOf, type View } from './view.ts';

/** What each kind's calls are broken down by. A user's agents have a panel of their own. */
const RANKED: Readonly<Record<Kind, readonly Kind[]>> = {
  user: [],
  agent: ['user'],
  operator: ['agent', 'user'],
  tenant: ['user', 'agent'],
};

/** The page of one user, agent, operator or tenant. */
export async function detailPage(page: View, kind: Kind): Promise<Content> {
  const { access, place } = page;
  const typedId = place[kind];
  if (typedId === undefined) throw new Failure('not-found');
  const typedIds = idsOf(kind, { ...place, tenant: place.tenant ?? access.tenant });
  // An override of the tenant `Acme` leads here, and is about the calls that name `acme`.
  const spellings = await spellingsOf(page, kind, typedIds);
  const isAsTyped = spellings?.includes(typedId) || (kind === 'tenant' && access.tenant !== undefined);
  const id = isAsTyped ? typedId : (spellings?.[0] ?? typedId);
  const target = { ...typedIds, [kind]: id } as BlockTarget;
  const view: View = { ...page, place: { view: kind, ...target, range: place.range, sort: place.sort } };

  const reading = {
    usage: 'user' in target ? access.usage(target) : Promise.resolve(undefined),
    limits: 'agent' in target ? Promise.resolve([]) : limitsOf(view, target),
    own: inForceFor(view, target),
    blocks: blocksOf(view, target),
  };
  // The heading does without what cannot be read, and the panels say that it is missing.
  const [usage, limits, own = [], blocks] = await Promise.all([
    reading.usage.catch(unlessStoreFault),
    reading.limits.catch(unlessStoreFault),
    reading.own.catch(unlessStoreFault),
    reading.blocks,
  ]);
  // These were set for an agent's operator, for a user's tenant, or for the same user id in every tenant.
  const inherited = [...blocks, usage?.override, ...(usage?.topUps ?? [])].filter(
    (it) => it && !isSame(it.target, target),
  ) as Adjustment[];
  const inForce = [...inherited, ...own];
  const hasBudget = limits?.some(({ period }) => period.kind === 'calendar') ?? true;

  return {
    title: visible(id),
    heading: headingOf(view, kind, id, usage, blocks, spellings?.filter((other) => other !== id) ?? []),
    span: filterOf(view),
    tools: html`${await actionButtons(view, intentsFor(view, target, own, hasBudget))}${rangeChoices(view)}`,
    panels: [
      spellings?.length === 0 && !view.intent && neverCalled(kind, target),
      ...refusalPanels(view),
      kind !== 'operator' && loopsPanel(view),
      panel({ id: 'in-force', title: 'In force' }, async () => {
        await reading.own;
        return inForce.length > 0 ? adjustmentsTable(view, inForce) : undefined;
      }),
      limitsPanel(view, reading.limits),
      'user' in target && grantsPanel(view, target, reading.usage),
      'user' in target && keysPanel(view, target),
      trafficPanel(view),
      ...RANKED[kind].map((by) => topPanel(view, by)),
      view.place.tenant === undefined && access.tenant === undefined && topPanel(view, 'tenant', 'leave out'),
      recentChangesPanel(view),
    ],
  };
}

/** An agent's operator may be one that the policy lists it under, or one that its calls have proved. */
async function blocksOf(view: View, target: BlockTarget): Promise<Block[]> {
  const filter = { ...filterOf(view, '30d'), by: 'operator' } as const;
  const operators = 'agent' in target ? await view.access.report(filter).catch(unlessStoreFault) : [];
  const subjects = [target, ...(operators ?? []).map(({ operator }) => ({ operator }))];
  return [...new Set(subjects.flatMap((subject) => view.access.blockOf(subject) ?? []))];
}

function headingOf(
  view: View,
  kind: Kind,
  id: string,
  usage: Usage | undefined,
  [block]: readonly Block[],
  otherSpellings: readonly string[],
): Html {
  const { tenant } = view.place;
  const isInTenant = kind === 'user' && tenant !== undefined && view.access.tenant === undefined;
  return html`<p class="kind">${kind === 'agent' ? 'Agent, by client id' : KIND_NAMES[kind][0]}
      ${isInTenant && html`in ${linkToOne(view, 'tenant', { tenant })}`}
      ${usage?.plan !== undefined && badge(`Plan ${usage.plan}`)}
      ${blockBadge(view.place, block)}</p>
    <h1><bdi>${visible(id)}</bdi></h1>
    ${otherSpellings.map((other) => html`<p>Calls that name ${linkToOne(view, kind, { [kind]: other })} are counted apart.</p>`)}`;
}

function intentsFor(
  { access }: View,
  target: BlockTarget,
  own: readonly Adjustment[],
  hasBudget: boolean,
): (Intent | false)[] {
  const block = own.find(({ kind }) => kind === 'block');
  // Staff can put their own block in place of a tenant's, which its administrator could lift.
  const canBlock = !block || (access.tenant === undefined && isByAdministrator(block));
  const blocking: Intent | false = canBlock && { action: 'block', target };
  return 'agent' in target
    ? [blocking]
    : [hasBudget && { action: 'topUp', target }, { action: 'override', target }, blocking];
}
