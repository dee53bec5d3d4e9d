import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { MAX_ID_LENGTH, type Percent, percentSchema } from '../../policy/values.ts';
import { MAX_NICKNAME_LENGTH } from '../../quotas/controls.ts';
import { type Control, mayApproveById, mayRemove } from '../changes.ts';
import { cardIdOf, isWaiting } from '../listing.ts';
import type { Agent } from '../overview.ts';
import { keysOf } from './keys.ts';
import { defaultShareMessage } from './messages.ts';
import { faultOf, form, message, type View } from './parts.ts';
import { offeredShare, shareForm, stopsOf } from './share.ts';

export function pauseButton(view: View, agent: Agent): Html {
  const toggle = agent.paused ? 'resume' : 'pause';
  return button(view, agent, toggle, view.words.say(toggle));
}

/** The field for an agent's share, which also approves an agent that is waiting, and the button that resets it. */
export function agentShare(view: View, agent: Agent): Html | false {
  const { shadow, defaultShare } = view.overview;
  const reset = resetButton(view, agent, defaultShare);
  if (shadow) return agent.status === 'blocked' && html`<div class="share">${reset}</div>`;
  const share = agent.barred === 'pending' ? offeredShare(view.overview) : agent.share;
  const differs = agent.shareChosen || (agent.share !== defaultShare && !isWaiting(agent));
  return html`<div class="share">
    ${shareForm(view, agent, share, isWaiting(agent) ? 'approve' : 'save')}${differs && reset}
  </div>`;
}

/** Puts an agent's share or, with no agent, the user's default back to `share`. */
function resetButton(view: View, agent: Agent | undefined, share: Percent): Html {
  const { words, overview } = view;
  const label = share === '0%' && !overview.shadow ? words.say('resetToApproval') : words.say('reset', { share });
  const owner = agent ? words.name(agent) : words.say('newAgents');
  const body = html`<button class="quiet" aria-label="${label}, ${owner}" data-resets>${label}</button>`;
  if (!agent) return form(view, 'new-agents', 'default-share', undefined, body);
  const stop = stopsOf(view, agent).find(({ most, isStopped }) => !isStopped && percentSchema.parse(share) <= most);
  const warning = stop && share !== '0%' && html`<p class="note warning">${stop.text}</p>`;
  return form(view, cardIdOf(agent.agent), 'reset', agent, html`${body}${warning}`);
}

function button(view: View, agent: Agent, control: Control, label: string): Html {
  const place =
    control === 'remove' && html`<input type="hidden" name="place" value="${view.listing.agents.indexOf(agent)}">`;
  const body = html`${place}<button class="${control}" aria-label="${label}, ${view.words.name(agent)}">${label}</button>`;
  return form(view, cardIdOf(agent.agent), control, agent, body);
}

/** The controls that are used less often. */
export function agentDetails(view: View, agent: Agent): Html {
  const { words } = view;
  const cardId = cardIdOf(agent.agent);
  const fault = faultOf(view, cardId, 'nickname');
  const fields = html`<label class="caption" for="${cardId}-nickname">${words.say('nickname')}</label>
    <div class="row">
      <input id="${cardId}-nickname" name="nickname" value="${fault?.typed ?? agent.nickname}" autocomplete="off"
        aria-describedby="${cardId}-nickname-fault ${cardId}-nickname-help"
        aria-invalid="${String(fault?.failure?.code === 'invalid-nickname')}">
      <button>${words.say('rename')}</button>
    </div>
    ${message(`${cardId}-nickname-fault`, 'error', fault?.failure && words.say(fault.failure.text))}
    <p id="${cardId}-nickname-help" class="note">${words.say('nicknameHelp', { count: MAX_NICKNAME_LENGTH })}</p>`;
  // Users compare ids, so characters that might not show are percent-encoded rather than dropped.
  const id = agent.agent.replace(/[^ -~]/gu, encodeURIComponent);
  return html`<details class="more" ${fault && 'open'}>
    <summary>${words.say('more')}</summary>
    ${form(view, cardId, 'nickname', agent, fields)}
    <p class="caption">${words.say('clientId')}</p><code>${id}</code>
    ${mayRemove(agent, view.overview, view.overview.now) && removal(view, agent)}
  </details>`;
}

/** Opening it is the first step and its button the second, so the confirmation needs no script. */
function removal(view: View, agent: Agent): Html {
  const { words } = view;
  const hasKeys = keysOf(view, agent).length > 0;
  const help = hasKeys
    ? words.say('removeWithKeysHelp')
    : html`${words.say('removeHelp')} ${!agent.paused && words.say('removeUnpaused')}`;
  return html`<details class="removal">
    <summary>${words.say('remove')}</summary>
    <p>${help}</p>
    ${button(view, agent, 'remove', words.say(hasKeys ? 'confirmRemoveWithKeys' : 'confirmRemove'))}
  </details>`;
}

export function approvalById(view: View): Html | false {
  const { words, overview } = view;
  if (overview.shadow || !mayApproveById(overview, overview.now)) return false;
  const fields = html`<input type="hidden" name="share" value="${offeredShare(overview)}">
    <label class="caption" for="too-many-id">${words.say('clientId')}</label>
    <div class="row">
      <input id="too-many-id" name="id" required pattern=".*\\S.*" maxlength="${MAX_ID_LENGTH}" autocomplete="off"
        autocapitalize="none" spellcheck="false">
      <button class="approve">${words.say('approve')}</button>
    </div>`;
  return html`<section id="too-many" class="card" aria-labelledby="too-many-title">
    <div class="columns">
      <div class="about"><h2 id="too-many-title">${words.say('tooMany')}</h2><p>${words.say('tooManyHelp')}</p></div>
      ${form(view, 'agents', 'share', undefined, fields)}
    </div>
  </section>`;
}

export function newAgents(view: View): Html {
  const { words, overview } = view;
  return html`<section id="new-agents" class="card" aria-labelledby="new-agents-title">
    <div class="columns">
      <div class="about"><h2 id="new-agents-title">${words.say('newAgents')}</h2><p>${words.say('newAgentsHelp')}</p></div>
      <div class="share">
        ${shareForm(view, undefined, overview.defaultShare, 'save')}
        ${overview.defaultShareChosen && resetButton(view, undefined, overview.planShare)}
      </div>
    </div>
    ${defaultShareMessage(view)}
  </section>`;
}
