import { html } from 'hono/html';
import type { LimitUsage } from '../../engine/usage.ts';
import { type Html, percent } from '../../pages/html.ts';
import { keyOf } from '../listing.ts';
import type { Agent } from '../overview.ts';
import { chart } from './chart.ts';
import { agentShare, cardFoot, pauseButton } from './controls.ts';
import type { View } from './parts.ts';

const SEAL = html`<svg viewBox="0 0 16 16" aria-hidden="true"><circle cx="8" cy="8" r="7"/><path d="m5 8.2 2 2 4-4.2"/></svg>`;

export function agentCard(view: View, agent: Agent): Html {
  const { words, overview } = view;
  const { status, operatorName, nameSource, displayName } = agent;
  const key = keyOf(agent.agent);
  const use = html`<div>
    <p class="caption">${words.say(agent.surplus ? 'useShared' : 'useNow')}</p>
    ${overview.limits.map((limit, index) => meter(view, limit, agent.limits[index]))}
  </div>`;

  return html`<li id="${key}" class="card agent ${status} ${view.hues.get(agent)}" data-agent>
    <div class="head">
      <span class="avatar" aria-hidden="true">${/[\p{L}\p{Nd}]/u.exec(displayName)?.[0].toUpperCase()}</span>
      <div class="who">
        <h3><bdi>${displayName || words.say('unnamed')}</bdi></h3>
        <p class="facts">
          ${operatorName && html`<span class="badge">${SEAL}<bdi>${words.say('verified', { operator: operatorName })}</bdi></span>`}
          ${nameSource === 'agent' && html`<span>${words.say('selfReported')}</span>`}
          ${nameSource === 'id' && html`<span>${words.say('clientId')}</span>`}
          <span>${words.lastSeen(agent.lastSeen, overview.now)}</span>
        </p>
      </div>
      ${pauseButton(view, agent)}
    </div>
    <p class="status">${statusLine(view, agent)}</p>
    <div class="columns">
      ${overview.limits.length > 0 && use}
      ${chart(view, agent)}
      ${agentShare(view, agent)}
    </div>
    ${cardFoot(view, agent)}
  </li>`;
}

function statusLine({ words }: View, { status, share, maxShare }: Agent): Html | false {
  if (status === 'active') return false;
  const isAtCap = status === 'limited' && Number.parseFloat(share) >= Number.parseFloat(maxShare);
  return html`<b>${words.say(status)}</b> ${words.say(isAtCap ? 'limitedAtCapHelp' : `${status}Help`)}`;
}

function meter({ words }: View, limit: LimitUsage, use: Agent['limits'][number] | undefined): Html {
  const { used = 0, limit: allowance = 0, own } = use ?? {};
  return html`<div class="use">
    <p><b>${words.figure(limit, used)}</b> ${words.say('usedOf', { limit: words.amount(limit, allowance) })}</p>
    <svg class="meter" aria-hidden="true"><rect width="${percent(used, allowance)}" height="100%"/></svg>
    ${own !== undefined && html`<p class="note">${words.say('useOwn', { count: words.figure(limit, own) })}</p>`}
  </div>`;
}
