import { createHash } from 'node:crypto';
import { ownUse } from './activity.ts';
import { partOf } from './highlights.ts';
import type { Agent, Overview } from './overview.ts';

const PAGE_SIZE = 20;
/** An agent that holds this part of any limit is listed ahead of those that wait for approval. */
const BIG_SPENDER = 0.05;
const TAG_LENGTH = 9;

/**
 * What an address keeps of the user's visit:
 *
 *   q, only   the search, and `waiting` or one agent's card id
 *   first     the agents of the first page, as tags
 *   from      the id at which a later page starts
 *   colors    the agents that have a colour, as tags
 */
const KEPT = ['q', 'only', 'first', 'from', 'colors'];

/** The part of a user's agents that one page shows. */
export interface Listing {
  readonly query: URLSearchParams;
  readonly search: string;
  readonly agents: readonly Agent[];
  /** How many agents match the search, and how many of those are on earlier pages. */
  readonly total: number;
  readonly skipped: number;
  /** The `from` of the pages on either side, if there are any. The first page's is empty. */
  readonly previous: string | undefined;
  readonly next: string | undefined;
}

/** The element id of an agent's card. It also stands for the agent in addresses. */
export function cardIdOf(agent: string): string {
  return `a${createHash('sha256').update(agent).digest('hex').slice(0, 16)}`;
}

/** A shorter card id, for an address that lists many agents. */
export function tagOf({ agent }: Agent): string {
  return cardIdOf(agent).slice(0, TAG_LENGTH);
}

/** An address relative to the page, which keeps the user's place in the list unless `changes` say otherwise. */
export function queryOf(query: URLSearchParams, changes: Record<string, string | undefined> = {}): string {
  const kept = { ...Object.fromEntries(KEPT.map((name) => [name, query.get(name)])), ...changes };
  return `?${new URLSearchParams(Object.entries(kept).filter((entry): entry is [string, string] => !!entry[1]))}`;
}

export function isWaiting({ status }: Agent): boolean {
  return status === 'pending' || status === 'surplus';
}

/**
 * The first page has the agents that need attention most, and later pages have the rest in order of id. The address
 * says who was on the first page, so paging shows each agent once, however their use changes meanwhile.
 *
 * A live update names the agents already `shown`, and gets them in the same order, so that nothing moves while the user
 * works. The agent whose card id is `focus` is always listed.
 */
export function listingOf(overview: Overview, asked: URLSearchParams, focus: string | undefined): Listing {
  const search = asked.get('q')?.trim() ?? '';
  const cards = overview.grants.map((agent) => ({ agent, cardId: cardIdOf(agent.agent) }));
  const byTag = new Map(cards.map(({ agent, cardId }) => [cardId.slice(0, TAG_LENGTH), agent]));
  const agentsOf = (cardIds: readonly string[]): Agent[] =>
    cardIds.flatMap((cardId) => byTag.get(cardId.slice(0, TAG_LENGTH)) ?? []);
  const only = asked.get('only');
  const wanted = folded(search);
  const found = cards
    .filter(({ agent, cardId }) => !only || (only === 'waiting' ? isWaiting(agent) : only === cardId))
    .map(({ agent }) => agent)
    .filter(
      (agent) => !wanted || folded([agent.displayName, agent.agent, agent.operatorName].join('\n')).includes(wanted),
    );
  const [focused] = agentsOf([focus ?? '']);

  const pageOf = (from: string, first: readonly Agent[]): Listing => {
    const rest = found.filter((agent) => !first.includes(agent));
    const start = from ? rest.filter(({ agent }) => agent < from).length : -PAGE_SIZE;
    const query = new URLSearchParams(asked);
    query.set('from', from);
    query.set('first', rest.length > 0 ? first.map(tagOf).join('-') : '');
    return {
      query,
      search,
      agents: from ? rest.slice(start, start + PAGE_SIZE) : first,
      total: first.length + rest.length,
      skipped: from ? first.length + start : 0,
      previous: from ? (start > 0 ? rest[Math.max(0, start - PAGE_SIZE)]?.agent : '') : undefined,
      next: rest[start + PAGE_SIZE]?.agent,
    };
  };

  const from = asked.get('from');
  const pinned = agentsOf(asked.get('first')?.split('-') ?? []).slice(0, PAGE_SIZE);
  const later = from ? pageOf(from, pinned) : undefined;
  if (later && later.agents.length > 0 && (!focused || later.agents.includes(focused))) return later;

  const kept = !from && asked.has('shown') ? agentsOf(asked.getAll('shown')) : pinned;
  const first = [...new Set([...kept, ...byAttention(overview, found)])].slice(0, PAGE_SIZE);
  return pageOf('', focused && !first.includes(focused) ? [focused, ...first].slice(0, PAGE_SIZE) : first);
}

/** Without case or accents, so that "resume" finds "Résumé". */
function folded(text: string): string {
  return text
    .toUpperCase()
    .normalize('NFKD')
    .replace(/[\u0300-\u036f]/g, '');
}

/** Loops, big spenders, agents that wait for approval, and then the others, each by what they hold. */
function byAttention({ limits }: Overview, agents: readonly Agent[]): Agent[] {
  const scored = agents.map((agent) => {
    const parts = limits.map(({ period, limit }, i) =>
      period.kind === 'concurrent' ? 0 : partOf(ownUse(agent, i), limit),
    );
    const part = Math.max(0, ...parts);
    const group = [agent.looping, part >= BIG_SPENDER, agent.status === 'pending', !agent.barred, true].indexOf(true);
    return { agent, group, part, calls: agent.history?.reduce((sum, { allowed }) => sum + allowed, 0) ?? 0 };
  });
  return scored.sort((a, b) => a.group - b.group || b.part - a.part || b.calls - a.calls).map(({ agent }) => agent);
}
