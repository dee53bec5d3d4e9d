import { html } from 'hono/html';
import { isPrepaid } from '../../pages/credit.ts';
import { type Html, percent } from '../../pages/html.ts';
import type { AccountLimit } from '../activity.ts';
import { crowdedOut, isBudget, namedOf, type Spender, spendersOf } from '../highlights.ts';
import { hueOf } from './colors.ts';
import type { View } from './parts.ts';

interface Segment {
  readonly label: string;
  readonly units: number;
  readonly hue: string;
}

/** The limit that matters most as a large bar, and any others as slim ones beneath it. */
export function quotaCard(view: View): Html {
  const { words, overview, lead } = view;
  const others = overview.limits.filter((limit) => limit !== lead);
  const notes = [
    !overview.block && words.reserves(overview.limits),
    overview.override && words.override(overview.override),
  ].filter(Boolean);
  return html`<section id="quota" class="card" aria-labelledby="quota-title">
    <h2 id="quota-title">${words.say('quota')}</h2>
    <p class="status alarm">${overview.block && html`<b>${words.say('accountBlocked')}</b> ${words.say('accountBlockedHelp')}`}</p>
    ${lead ? limitPart(view, lead) : html`<p class="figure">${words.say('unlimited')}</p>`}
    ${others.map((limit) => limitPart(view, limit))}
    ${notes.length > 0 && html`<p id="quota-notes" class="foot">${notes.join(' ')}</p>`}
  </section>`;
}

function limitPart(view: View, limit: AccountLimit): Html {
  const { words, lead } = view;
  const isLead = limit === lead;
  const spent = spentSegments(view, limit).filter(hasUnits);
  const unspent = unspentSegments(view, limit).filter(hasUnits);
  // A legend is never empty, or the page below would jump whenever a call starts or ends.
  const legend = isLead || spent.length === 0 ? [...spent, ...unspent] : spent;
  const entry = ({ label, units, hue }: Segment): Html =>
    html`<li><i class="swatch ${hue}"></i><bdi>${label}</bdi> <b>${words.figure(limit, units)}</b></li>`;
  return html`<div class="limit ${isLead ? 'lead' : ''}">
    ${isPrepaid(limit) ? balanceLines(view, limit) : useLines(view, limit)}
    ${bar([...spent, ...unspent])}
    <ul class="legend">${legend.map(entry)}</ul>
    <p class="status warning">${exhaustedLine(view, limit)}</p>
  </div>`;
}

function useLines({ words, overview }: View, limit: AccountLimit): Html {
  const { left, unit } = limit;
  return html`<p class="figure"><b>${words.figure(limit, limit.used)}</b> ${words.used(limit)}</p>
    <p class="left">
      <b>${left !== undefined && !overview.block && words.say('left', { amount: words.quantity(unit, left) })}</b>
      ${words.resets(limit, overview.now)} ${words.credit(limit, overview.topUps)}
    </p>`;
}

function balanceLines({ words, overview }: View, limit: AccountLimit): Html {
  return html`<p class="figure"><b>${words.figure(limit, limit.credit ?? 0)}</b> ${words.say('balance')}</p>
    <p class="left">${words.credit(limit, overview.topUps)} ${words.spent(limit)}</p>`;
}

/** A rate is often full for a moment, so it gets this line only while it refuses an agent. */
function exhaustedLine({ words, overview }: View, limit: AccountLimit): Html | false {
  if (isPrepaid(limit) && !limit.credit) return !overview.block && html`<b>${words.say('topUp')}</b>`;
  const refused = crowdedOut(overview, limit);
  const isOut = limit.agentsOutUntil !== undefined && (isBudget(limit) || refused.length > 0);
  if (overview.block || (!isOut && refused.length === 0)) return false;
  if (!isOut && refused.every(({ refusal }) => refusal?.remedy.kind === 'kept'))
    return html`${words.say('agentsKept')}`;
  const until = limit.agentsOutUntil ?? refused[0]?.refusal?.until;
  const back = until !== undefined && words.say('agentsBack', { when: words.until(until, overview.now) });
  return html`<b>${words.say(isOut ? 'agentsOut' : 'agentsShort')}</b> ${isPrepaid(limit) ? words.say('topUp') : back}`;
}

function spentSegments({ words, overview, colors }: View, limit: AccountLimit): Segment[] {
  const spenders = spendersOf(overview, limit);
  const sumOf = (some: readonly Spender[]): number => some.reduce((sum, { units }) => sum + units, 0);
  const named = namedOf(spenders);
  const others = spenders.slice(named.length);
  return [
    { label: words.say('you'), units: limit.person, hue: 'person' },
    ...named.map(({ agent, units }) => ({
      label: words.name(agent),
      units,
      hue: hueOf(colors, agent),
    })),
    { label: words.say('otherAgents', { count: others.length }), units: sumOf(others), hue: 'rest' },
    { label: words.say('removedAgents'), units: Math.max(0, limit.agents - sumOf(spenders)), hue: 'rest' },
    { label: words.say('reserved'), units: limit.reserved ?? 0, hue: 'running' },
  ];
}

function unspentSegments({ words }: View, { limit, reserve, used, person, reserved = 0 }: AccountLimit): Segment[] {
  const kept = Math.max(0, reserve - person);
  return [
    { label: words.say('free'), units: Math.max(0, limit - used - reserved - kept), hue: 'free' },
    { label: words.say('reserve'), units: kept, hue: 'kept' },
  ];
}

function hasUnits({ units }: Segment): boolean {
  return units > 0;
}

function bar(segments: readonly Segment[]): Html {
  // Use can pass a limit that has just been lowered.
  const whole = segments.reduce((sum, { units }) => sum + units, 0);
  let start = 0;
  const boxes = segments.map(({ label, units, hue }) => {
    const x = percent(start, whole);
    start += units;
    return html`<rect class="${hue}" x="${x}" y="-20%" width="${percent(units, whole)}" height="140%"><title>${label}</title></rect>`;
  });
  const track = html`<rect class="free" width="100%" height="100%"/>`;
  return html`<svg class="bar" aria-hidden="true">${whole > 0 ? boxes : track}</svg>`;
}

export const PATTERNS = html`<svg class="unseen" aria-hidden="true">
  <pattern id="hatching" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">
    <rect class="free" width="6" height="6"/><rect class="others" width="1.5" height="6"/>
  </pattern>
  <pattern id="dots" width="4" height="4" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">
    <rect class="free" width="4" height="4"/><rect class="person" width="1.5" height="1.5"/>
  </pattern>
</svg>`;
