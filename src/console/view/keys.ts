import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { keyCountField } from '../../pages/key-forms.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import type { AgentKey } from '../../policy/agent-key.ts';
import type { User } from '../../policy/caller.ts';
import { MAX_ID_LENGTH } from '../../policy/values.ts';
import type { NewKey } from '../../quotas/keys.ts';
import type { IntentTo } from '../changes.ts';
import { addressOf } from '../place.ts';
import { moment } from '../words.ts';
import { actionButtons, addressOfIntent, targetName } from './actions.ts';
import { endInput, input } from './fields.ts';
import { ago, type Column, heading, linkToOne, panel, table, untrusted } from './parts.ts';
import type { Content, Part, View } from './view.ts';

/** A user's keys. It is left out if there are none, and the visitor cannot make one. */
export async function keysPanel(view: View, user: User): Promise<Html | undefined> {
  const making = { action: 'createKey', target: user } as const;
  const mayMake = await view.access.may(making);
  const aside = mayMake ? html`<a href="${addressOfIntent(view, making)}">Make a key</a>` : undefined;
  return panel({ id: 'keys', title: 'Keys', aside }, async () => {
    const keys = await view.access.keys(user);
    const agentOf = ({ agent, tenant }: AgentKey): Html => {
      const where = tenant === undefined ? 'With no tenant' : html`In ${untrusted(tenant)}`;
      return html`${linkToOne(view, 'agent', { agent })}${tenant !== user.tenant && html`<small>${where}</small>`}`;
    };
    const endOf = ({ until }: AgentKey): string | Html =>
      until === undefined ? 'No end' : html`<span class="phone">Ends </span>${moment(until, view.now)}`;
    const actions = ({ id, user, tenant, agent }: AgentKey): Part =>
      actionButtons(view, [{ action: 'deleteKey', target: { user, tenant, agent }, id }]);
    const columns: Column<AgentKey>[] = [
      { heading: 'Agent', kind: 'name', cell: agentOf },
      { heading: 'Key', kind: 'text', cell: ({ id }) => html`<code>${id}</code>` },
      { heading: 'Made', kind: 'quiet', cell: ({ at }) => html`<span class="phone">Made </span>${ago(view, at)}` },
      { heading: 'Ends', kind: 'quiet', cell: endOf },
      { heading: 'Actions', kind: 'actions', cell: actions },
    ];
    if (keys.length > 0) return table(columns, keys, 'stacked');
    return mayMake ? html`<p class="foot">None. A key lets an agent call without a token.</p>` : undefined;
  });
}

export async function keyFields(view: View, user: User): Promise<Html> {
  const attributes = html`required maxlength="${MAX_ID_LENGTH}" autocomplete="off" autocapitalize="none" spellcheck="false"`;
  return html`<p>Whoever has the key can call as this user’s agent, wherever keys are accepted.</p>
    ${keyCountField(await view.access.keys(user).catch(unlessStoreFault))}
    <div class="fields">
      ${input(view, { name: 'agent', label: 'Agent', help: 'Its client id, new or known', attributes })}
      ${input(view, { name: 'share', label: 'Share in percent', help: 'Empty: as it is, or the default if it is new' })}
      ${endInput(view, 'Empty: until it is deleted')}
    </div>`;
}

/** Undefined if the target has no such key. */
export async function deletingQuestion(view: View, { target, id }: IntentTo<'deleteKey'>): Promise<Html | undefined> {
  const key = (await view.access.keys(target)).find((it) => it.id === id && it.agent === target.agent);
  return (
    key &&
    html`<p>The key <code>${id}</code>, made ${ago(view, key.at)}, stops working for good, and its open responses are
      cut. The agent’s share and its other keys stay.</p>`
  );
}

/** It reads nothing, so a store that fails now cannot lose the secret. */
export function secretPage(view: View, { id, secret, ...grant }: NewKey): Content {
  const body = html`<div class="body">
    <p><b>Copy it now. It will not be shown again.</b></p>
    <code id="secret" translate="no">${secret}</code>
    <p class="note">Lists and the audit log call it ${id}.</p>
    <div class="buttons"><a class="button" href="${addressOf(view.place)}">Done</a></div>
  </div>`;
  const title = html`The key of ${targetName(view, grant)}`;
  const card = panel({ id: 'new-key', title, kind: 'form', hasFocus: true }, () => body);
  return { title: 'Made a key', heading: heading('Made a key'), panels: [card] };
}
