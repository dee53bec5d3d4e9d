import { html } from 'hono/html';
import { MAX_NICKNAME_LENGTH } from '../../engine/controls.ts';
import type { Html } from '../../pages/html.ts';
import { MAX_ID_LENGTH } from '../../policy/values.ts';
import { type Control, mayApproveById } from '../changes.ts';
import { isWaiting, keyOf } from '../listing.ts';
import type { Agent } from '../overview.ts';
import { faultOf, form, message, type View } from './parts.ts';
import { offeredShare, shareForm } from './share.ts';

export function pauseButton(view: View, agent: Agent): Html {
  const toggle = agent.paused ? 'resume' : 'pause';
  return button(view, agent, toggle, view.words.say(toggle), toggle);
}

/** The field for an agent's share, which also approves an agent that is waiting. */
export function agentShare(view: View, agent: Agent): Html | false {
  const { overview } = view;
  const share = agent.pending ? offeredShare(overview) : agent.share;
  return !overview.shadow && shareForm(view, agent, share, isWaiting(agent) ? 'approve' : 'save');
}

/** The end of an agent's card: the message after a change, and the controls that are used less often. */
export function cardFoot(view: View, agent: Agent): Html {
  const { words, overview } = view;
  const key = keyOf(agent.agent);
  const differs = agent.shareChosen || (agent.share !== overview.defaultShare && !isWaiting(agent));
  const canReset = overview.shadow ? agent.status === 'blocked' : differs;
  return html`${result(view, agent, key)}
    <div class="foot">
      ${details(view, agent, key)}
      ${canReset && button(view, agent, 'reset', words.say('reset', { share: overview.defaultShare }), 'quiet')}
    </div>`;
}

/** The message after a change to an agent that has no card on the page. */
export function pageMessage({ words, listing, outcome }: View): Html {
  const isStray = outcome?.key !== undefined && !listing.agents.some(({ agent }) => keyOf(agent) === outcome.key);
  const stray = isStray ? outcome.failure : undefined;
  return message('page-result', 'error', stray && words.say(stray.text));
}

function button(view: View, agent: Agent, control: Control, label: string, kind: string): Html {
  const body = html`<button class="${kind}" aria-label="${label}, ${view.words.name(agent)}">${label}</button>`;
  return form(view, keyOf(agent.agent), control, agent, body);
}

function details(view: View, agent: Agent, key: string): Html {
  const { words } = view;
  const fault = faultOf(view, key, 'nickname');
  const fields = html`<label class="caption" for="${key}-nickname">${words.say('nickname')}</label>
    <div class="row">
      <input id="${key}-nickname" name="nickname" value="${fault?.typed ?? agent.nickname}" autocomplete="off"
        maxlength="${MAX_NICKNAME_LENGTH}" aria-describedby="${key}-nickname-fault"
        aria-invalid="${String(fault?.failure?.code === 'invalid-nickname')}">
      <button>${words.say('rename')}</button>
    </div>
    ${message(`${key}-nickname-fault`, 'error', fault?.failure && words.say(fault.failure.text))}`;
  // Users compare ids, so characters that might not show are percent-encoded rather than dropped.
  const id = agent.agent.replace(/[^ -~]/gu, encodeURIComponent);
  return html`<details ${fault && 'open'}>
    <summary>${words.say('more')}</summary>
    ${form(view, key, 'nickname', agent, fields)}
    <p class="caption">${words.say('clientId')}</p><code>${id}</code>
  </details>`;
}

/**
 * The message after a change. It describes the agent's present state, since the URL that asks for it may be old or made
 * up.
 */
function result(view: View, agent: Agent, key: string): Html {
  const { words, overview, outcome } = view;
  const id = `${key}-result`;
  if (outcome?.key !== key) return message(id, 'saved', undefined);
  const { control, failure } = outcome;
  const hasField = control === 'share' || control === 'nickname';
  if (failure) return message(id, 'error', hasField ? undefined : html`<p>${words.say(failure.text)}</p>`);

  const isToggle = control === 'pause' || control === 'resume';
  const saved = control === 'nickname' ? 'savedNickname' : 'savedShare';
  const text = isToggle ? (agent.paused ? 'savedPause' : 'savedResume') : saved;
  const approval = html`<input type="hidden" name="share" value="0"><button>${words.say('requireApproval')}</button>`;
  const offer =
    text === 'savedPause' &&
    !overview.shadow &&
    overview.defaultShare !== '0%' &&
    form(view, 'new-agents', 'default-share', undefined, approval);
  const sentence = words.say(text, { name: words.name(agent), share: agent.share });
  return message(id, 'saved', html`<p>${sentence} ${offer && words.say('approvalOffer')}</p>${offer}`);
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
  const { words, overview, outcome } = view;
  const share = overview.defaultShare;
  const isSaved = outcome?.control === 'default-share' && !outcome.failure;
  const saved = share === '0%' ? words.say('approvalOn') : words.say('savedDefault', { share });
  const reset = html`<button class="quiet">${words.say('reset', { share: overview.planShare })}</button>`;
  return html`<section id="new-agents" class="card" aria-labelledby="new-agents-title">
    <div class="columns">
      <div class="about"><h2 id="new-agents-title">${words.say('newAgents')}</h2><p>${words.say('newAgentsHelp')}</p></div>
      ${shareForm(view, undefined, share, 'save')}
    </div>
    ${message('new-agents-result', 'saved', isSaved ? html`<p>${saved}</p>` : undefined)}
    ${overview.defaultShareChosen && html`<div class="foot">${form(view, 'new-agents', 'default-share', undefined, reset)}</div>`}
  </section>`;
}
