import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { keyCountField } from '../../pages/key-forms.ts';
import type { AgentKey } from '../../policy/agent-key.ts';
import { MAX_NICKNAME_LENGTH } from '../../quotas/controls.ts';
import { cardIdOf, queryOf } from '../listing.ts';
import type { Agent } from '../overview.ts';
import { faultOf, form, message, type View } from './parts.ts';
import { offeredShare } from './share.ts';

/** The form that makes a key, and the secret of the key that it has just made. */
export function connectCard(view: View): Html {
  const { words, overview } = view;
  const fault = faultOf(view, undefined, 'create-key');
  const isAtFault = (code: string): string => String(fault?.failure?.code === code);
  // An empty field means the default share, and at 0% the new agent could do nothing.
  const offered = overview.defaultShare === '0%' ? Number.parseFloat(offeredShare(overview)) : undefined;
  const share = html`<div>
    <label class="caption" for="connect-share">${words.say('share')}</label>
    <span class="percent">
      <input id="connect-share" name="share" value="${fault?.typed ?? offered}" inputmode="decimal" autocomplete="off"
        placeholder="${Number.parseFloat(overview.defaultShare)}" aria-describedby="connect-fault"
        aria-label="${words.say('shareInPercent')}, ${words.say('connect')}"
        aria-invalid="${isAtFault('invalid-share')}"><span aria-hidden="true">%</span>
    </span>
  </div>`;
  const fields = html`${keyCountField(overview.keys)}
    <div class="row">
      <div class="name">
        <label class="caption" for="connect-name">${words.say('agentName')}</label>
        <input id="connect-name" name="name" value="${fault?.typedName}" required maxlength="${MAX_NICKNAME_LENGTH}"
          autocomplete="off" aria-describedby="connect-fault" aria-invalid="${isAtFault('invalid-name')}">
      </div>
      ${!overview.shadow && share}
      <button class="approve" data-once>${words.say('createKey')}</button>
    </div>
    ${message('connect-fault', 'error', fault?.failure && words.say(fault.failure.text))}`;
  return html`<section id="connect" class="card" aria-labelledby="connect-title">
    <div class="columns">
      <div><h2 id="connect-title">${words.say('connect')}</h2><p>${words.say('connectHelp')}</p></div>
      ${form(view, 'connect', 'create-key', undefined, fields)}
    </div>
    ${secretPlace(view)}
  </section>`;
}

/** No later answer has the secret, so the script keeps it on the page for as long as `data-keys` lists its key. */
function secretPlace({ words, overview, listing, lastChange }: View): Html {
  const key = lastChange?.newKey;
  const ids = overview.keys && html`data-keys="${overview.keys.map(({ id }) => id).join(' ')}"`;
  if (!key) return html`<div id="new-key" ${ids}></div>`;
  const agent = overview.grants.find(({ agent }) => agent === key.agent);
  const content = html`<p tabindex="-1"><b>${words.say('keyMade', { name: agent ? words.name(agent) : key.agent })}</b> ${words.say('keyShownOnce')}</p>
    <code id="secret" translate="no">${key.secret}</code>
    <div class="row">
      <button id="copy" class="approve" type="button" data-copied="${words.say('copied')}">${words.say('copy')}</button>
      <a href="${queryOf(listing.query)}">${words.say('hideKey')}</a>
    </div>`;
  return html`<div id="new-key" data-secret-of="${key.id}">${message('connect-result', 'saved', content)}</div>`;
}

export function keysOf({ overview }: View, { agent }: Agent): AgentKey[] {
  return overview.keys?.filter((key) => key.agent === agent) ?? [];
}

export function agentKeys(view: View, agent: Agent): Html | false {
  const keys = keysOf(view, agent);
  return (
    keys.length > 0 &&
    html`<div id="${cardIdOf(agent.agent)}-keys" class="keys">
      <p class="caption">${view.words.say('keys')}</p><ul>${keys.map((key) => keyRow(view, key))}</ul>
    </div>`
  );
}

/** A key can outlast its agent's place on the list, as when the agent has long been idle. It still works. */
export function otherKeys(view: View): Html | false {
  const { words, overview } = view;
  const listed = new Set(overview.grants.map(({ agent }) => agent));
  const keys = overview.keys?.filter(({ agent }) => !listed.has(agent)) ?? [];
  return (
    keys.length > 0 &&
    html`<section id="other-keys" class="card keys" aria-labelledby="other-keys-title">
      <h2 id="other-keys-title">${words.say('otherKeys')}</h2><ul>${keys.map((key) => keyRow(view, key))}</ul>
    </section>`
  );
}

/** Deleting cannot be undone, so it takes two steps, as removing an agent does. */
function keyRow(view: View, key: AgentKey): Html {
  const { words, overview } = view;
  const confirm = html`<input type="hidden" name="key" value="${key.id}">
    <button class="remove" aria-label="${words.say('confirmDeleteKey')}, ${key.id}" data-once>${words.say('confirmDeleteKey')}</button>`;
  return html`<li id="${key.id}">
    <p><code>${key.id}</code> <span>${words.keyLife(key, overview.now)}</span></p>
    <details class="removal">
      <summary aria-label="${words.say('deleteKey')}, ${key.id}">${words.say('deleteKey')}</summary>
      <p>${words.say('deleteKeyHelp')}</p>
      ${form(view, cardIdOf(key.agent), 'delete-key', key, confirm)}
    </details>
  </li>`;
}
