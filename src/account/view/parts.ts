import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import type { NewKey } from '../../quotas/keys.ts';
import type { AccountLimit } from '../activity.ts';
import type { Control } from '../changes.ts';
import type { Failure } from '../failure.ts';
import { type Listing, queryOf } from '../listing.ts';
import type { Agent, Overview } from '../overview.ts';
import type { Words } from '../words.ts';
import type { Colors } from './colors.ts';

/** The user's last change, and whether it failed. */
export interface LastChange {
  readonly control: Control;
  /** Set if the change concerns an agent. */
  readonly cardId: string | undefined;
  /** For a removal: how many cards came before the agent's. */
  readonly place?: number | undefined;
  readonly failure?: Failure;
  /** What was in the field, to be put back after a failure. */
  readonly typed?: string | undefined;
  /** The same for a new agent's name, which has its share beside it. */
  readonly typedName?: string | undefined;
  readonly newKey?: NewKey;
}

export interface View {
  readonly words: Words;
  readonly overview: Overview;
  readonly listing: Listing;
  readonly colors: Colors;
  /** Whether the user can make keys. */
  readonly offersKeys: boolean;
  /** The limit that leads the page, unless none applies. */
  readonly lead: AccountLimit | undefined;
  readonly lastChange: LastChange | undefined;
}

/** `anchor` is the element to which a browser without the script scrolls after submitting the form. */
export function form(
  { listing }: View,
  anchor: string,
  control: Control,
  agent: Pick<Agent, 'agent'> | undefined,
  body: Html,
): Html {
  return html`<form method="post" action="${queryOf(listing.query)}#${anchor}">
    <input type="hidden" name="control" value="${control}">
    ${agent && html`<input type="hidden" name="agent" value="${Buffer.from(agent.agent).toString('base64url')}">`}
    ${body}
  </form>`;
}

/** The place for what the page says about a change. It is there even when empty, so that the script can find it. */
export function message(id: string, kind: 'saved' | 'error', content: string | Html | undefined): Html {
  return html`<div id="${id}" class="message ${kind}" data-message>${content}</div>`;
}

/** The last change's failure, if it belongs beside this control's field. */
export function faultOf({ lastChange }: View, cardId: string | undefined, control: Control): LastChange | undefined {
  return lastChange?.failure && lastChange.cardId === cardId && lastChange.control === control ? lastChange : undefined;
}
