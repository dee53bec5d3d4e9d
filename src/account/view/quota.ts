import { html } from 'hono/html';
import type { LimitUsage } from '../../engine/usage.ts';
import { type Html, percent } from '../../pages/html.ts';
import { largestOf } from './colors.ts';
import type { View } from './parts.ts';

interface Segment {
  readonly label: string;
  readonly units: number;
  readonly hue: string | undefined;
}

/** The first limit as a large bar with a legend, and any others as slim ones. */
export function quotaCard(view: View): Html {
  const { words, overview } = view;

  function limitBar(limit: LimitUsage, index: number): Html {
    const segments = segmentsOf(view, limit, index);
    const resets = words.resets(limit);
    const entry = ({ label, units, hue }: Segment): Html =>
      html`<li><i class="swatch ${hue}"></i><bdi>${label}</bdi> <b>${words.figure(limit, units)}</b></li>`;
    return html`<div class="limit ${index === 0 ? 'first' : ''}">
      <p class="figure"><b>${words.figure(limit, limit.used)}</b>
        ${words.say('used', { limit: words.amount(limit, limit.limit) })}${resets && html`. ${resets}`}</p>
      ${bar(segments)}
      <ul class="${index === 0 ? 'legend' : 'unseen'}">${segments.map(entry)}</ul>
    </div>`;
  }

  const reserved = overview.limits.find(({ reserve }) => reserve > 0);
  const help = reserved && words.say('reserveHelp', { amount: words.amount(reserved, reserved.reserve) });
  return html`<section id="quota" class="card" aria-labelledby="quota-title">
    <h2 id="quota-title">${words.say('quota')}</h2>
    ${overview.limits.length > 0 ? overview.limits.map(limitBar) : html`<p class="figure">${words.say('unlimited')}</p>`}
    ${help && html`<p class="foot">${help}</p>`}
  </section>`;
}

function segmentsOf(
  { words, overview, hues }: View,
  { limit, reserve, used, person, agents }: LimitUsage,
  index: number,
): Segment[] {
  const named = largestOf(overview.grants, index).map(({ agent, units }) => ({
    label: words.name(agent),
    units,
    hue: hues.get(agent),
  }));
  const others = agents - named.reduce((sum, { units }) => sum + units, 0);
  const kept = Math.max(0, reserve - person);
  return [
    { label: words.say('you'), units: person, hue: 'person' },
    ...named,
    ...(others > 0 ? [{ label: words.say('otherAgents'), units: others, hue: 'others' }] : []),
    { label: words.say('free'), units: Math.max(0, limit - used - kept), hue: 'free' },
    ...(reserve > 0 ? [{ label: words.say('reserve'), units: kept, hue: 'kept' }] : []),
  ];
}

function bar(segments: readonly Segment[]): Html {
  // Use can pass a limit that has just been lowered.
  const whole = segments.reduce((sum, { units }) => sum + units, 0);
  let start = 0;
  const boxes = segments.map(({ label, units, hue }) => {
    const x = percent(start, whole);
    start += units;
    return html`<rect class="${hue}" x="${x}" y="-10%" width="${percent(units, whole)}" height="120%"><title>${label}</title></rect>`;
  });
  return html`<svg class="bar" aria-hidden="true">${boxes}</svg>`;
}

export const HATCHING = html`<svg class="unseen" aria-hidden="true">
  <pattern id="hatching" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">
    <rect class="free" width="6" height="6"/><rect class="others" width="1.5" height="6"/>
  </pattern>
</svg>`;
