import { namedOf, partOf, spendersOf } from '../highlights.ts';
import { tagOf } from '../listing.ts';
import type { Agent, Overview } from '../overview.ts';

/** People cannot tell many more apart. */
const HUES = 7;

/** The agent that has each colour. No two share one, and all other agents are grey. */
export type Colors = readonly (Agent | undefined)[];

/**
 * `given` is what `formatColors` said earlier in the visit. Those agents keep their colours, and colours that are still
 * free go to the largest spenders, or to every agent if there are enough.
 */
export function colorsOf(overview: Overview, given: string | null): Colors {
  const { grants, limits } = overview;
  const byTag = new Map(given ? grants.map((agent) => [tagOf(agent), agent]) : []);
  const tags = given?.split('-') ?? [];
  const colors = Array.from({ length: HUES }, (_, hue) => byTag.get(tags[hue] ?? ''));

  const byAge = grants.toSorted((a, b) => (a.firstSeen ?? 0) - (b.firstSeen ?? 0));
  const largest = limits
    .flatMap((limit) =>
      namedOf(spendersOf(overview, limit)).map(({ agent, units }) => ({ agent, part: partOf(units, limit.limit) })),
    )
    .sort((a, b) => b.part - a.part);
  for (const agent of grants.length <= HUES ? byAge : largest.map(({ agent }) => agent)) {
    // An agent's age picks its colour if that is free, so that it usually has the same one at the next visit.
    const usual = byAge.indexOf(agent) % HUES;
    const hue = colors[usual] ? colors.indexOf(undefined) : usual;
    if (hue >= 0 && !colors.includes(agent)) colors[hue] = agent;
  }
  return colors;
}

export function formatColors(colors: Colors): string {
  return colors
    .map((agent) => (agent ? tagOf(agent) : ''))
    .join('-')
    .replace(/-+$/, '');
}

/** As a CSS class. */
export function hueOf(colors: Colors, agent: Agent): string {
  const hue = colors.indexOf(agent);
  return hue < 0 ? 'others' : `hue${hue}`;
}
