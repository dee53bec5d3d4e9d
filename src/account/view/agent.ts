import { html } from 'hono/html';
import { MAX_NICKNAME_LENGTH } from '../../engine/controls.ts';
import type { LimitUsage } from '../../engine/usage.ts';
import { type Html, percent } from '../../pages/html.ts';
import type { Control } from '../changes.ts';
import { isWaiting, keyOf } from '../listing.ts';
import type { Agent } from '../overview.ts';
import { chart } from './chart.ts';
import { faultOf, form, message, type View } from './parts.ts';
import { offeredShare, shareForm } from './share.ts';

const SEAL = html`<svg viewBox="0 0 16 16" aria-hidden="true"><circle cx="8" cy="8" r="7"/><path d="m5 8.2 2 2 4-4.2"/></svg>`;

export function agentCard(view: View, agent: Agent): Html {
  const { words, overview } = view;
  const { status, operatorName, nameSource, displayName } = agent;
  const key = keyOf(agent.agent);
  const toggle = agent.paused ? 'resume' : 'pause';
  const button = (control: Control, label: string, kind: string): Html =>
    form(
      view,
      key,
      control,
      agent,
      html`<button class="${kind}" aria-label="${label}, ${words.name(agent)}">${label}</button>`,
    );
  const differs = agent.shareChosen || (agent.share !== overview.defaultShare && !isWaiting(agent));
  const canReset = overview.shadow ? status === 'blocked' : differs;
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
      ${button(toggle, words.say(toggle), toggle)}
    </div>
    <p class="status">${statusLine(view, agent)}</p>
    <div class="columns">
      ${overview.limits.length > 0 && use}
      ${chart(view, agent)}
      ${!overview.shadow && shareForm(view, agent, agent.pending ? offeredShare(overview) : agent.share, isWaiting(agent) ? 'approve' : 'save')}
    </div>
    ${result(view, agent, key)}
    <div class="foot">
      ${details(view, agent, key)}
      ${canReset && button('reset', words.say('reset', { share: overview.defaultShare }), 'quiet')}
    </div>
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
