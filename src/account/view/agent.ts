import { html } from 'hono/html';
import { type Html, percent } from '../../pages/html.ts';
import type { AccountLimit } from '../activity.ts';
import { limitFor } from '../highlights.ts';
import { cardIdOf } from '../listing.ts';
import type { Agent } from '../overview.ts';
import { chart } from './chart.ts';
import { hueOf } from './colors.ts';
import { agentDetails, agentShare, pauseButton } from './controls.ts';
import { agentKeys } from './keys.ts';
import { agentMessage } from './messages.ts';
import type { View } from './parts.ts';
import { statusLines } from './status.ts';

const SEAL = html`<svg viewBox="0 0 16 16" aria-hidden="true"><circle cx="8" cy="8" r="7"/><path d="m5 8.2 2 2 4-4.2"/></svg>`;

export function agentCard(view: View, agent: Agent): Html {
  const { words, overview, colors, lead } = view;
  const { status, looping, operatorName, nameSource, displayName } = agent;
  const cardId = cardIdOf(agent.agent);
  const limit = lead && limitFor(overview, agent, lead);

  return html`<li id="${cardId}" class="card agent ${looping ? 'limited' : status} ${hueOf(colors, agent)}" data-agent>
    <div class="head">
      <span class="avatar" aria-hidden="true">${/[\p{L}\p{Nd}]/u.exec(displayName)?.[0].toUpperCase()}</span>
      <div class="who">
        <h3><bdi>${displayName || words.say('unnamed')}</bdi></h3>
        <p class="facts">
          ${operatorName && html`<span class="badge">${SEAL}<bdi>${words.say('verified', { operator: operatorName })}</bdi></span>`}
          ${nameSource === 'agent' && html`<span>${words.say('selfReported')}</span>`}
          ${nameSource === 'id' && html`<span>${words.say('namedById')}</span>`}
          <span>${words.lastSeen(agent.lastSeen, overview.now)}</span>
        </p>
      </div>
      ${pauseButton(view, agent)}
    </div>
    ${statusLines(view, agent)}
    <div class="columns">
      ${limit && use(view, agent, limit)}
      ${chart(view, agent, limit?.unit ?? 'requests')}
      ${agentShare(view, agent)}
      ${agentDetails(view, agent)}
    </div>
    ${agentKeys(view, agent)}
    ${agentMessage(view, agent)}
  </li>`;
}

/** The agent's use of the limit that matters to it, with the other limits a press away. */
function use(view: View, agent: Agent, shown: AccountLimit): Html {
  const { words, overview } = view;
  const others = overview.limits.filter((limit) => limit !== shown);
  const more = html`<details>
    <summary>${words.say('otherLimits')}</summary>${others.map((limit) => meter(view, agent, limit))}
  </details>`;
  return html`<div class="uses">
    <p class="caption">${words.useCaption(shown, agent)}</p>
    ${meter(view, agent, shown)}${others.length > 0 && more}
  </div>`;
}

function meter({ words, overview }: View, agent: Agent, limit: AccountLimit): Html {
  const { used = 0, limit: allowance = 0, own, reserved } = agent.limits[overview.limits.indexOf(limit)] ?? {};
  const figures =
    allowance > 0
      ? html`<b>${words.figure(limit, used)}</b> ${words.say('usedOf', { limit: words.amount(limit, allowance) })}`
      : html`<b>${words.quantity(limit.unit, used)}</b> ${words.say(limit.limit === 0 ? 'usedWithoutCredit' : 'usedWithoutShare')}`;
  // What others have used of a shared allowance is grey, since the agent's colour stands for its own use.
  const byOthers = own !== undefined && html`<rect class="rest" width="${percent(used, allowance)}" height="100%"/>`;
  return html`<div class="use">
    <p>${figures}</p>
    <svg class="meter" aria-hidden="true">${byOthers}<rect width="${percent(own ?? used, allowance)}" height="100%"/></svg>
    ${own !== undefined && html`<p class="note">${words.say('useOwn', { count: words.figure(limit, own) })}</p>`}
    ${reserved !== undefined && html`<p class="note">${words.say('reserved')} ${words.figure(limit, reserved)}</p>`}
  </div>`;
}
