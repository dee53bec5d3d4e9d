import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { cardIdOf } from '../listing.ts';
import type { Agent } from '../overview.ts';
import type { TextName } from '../texts.ts';
import { form, type LastChange, message, type View } from './parts.ts';

// The messages after a change. Each describes the present state and is left out once it is untrue, since the address
// that asks for it may be old or made up.

export function agentMessage(view: View, agent: Agent): Html {
  const { words, overview, lastChange } = view;
  const cardId = cardIdOf(agent.agent);
  const id = `${cardId}-result`;
  if (lastChange?.cardId !== cardId) return message(id, 'saved', undefined);
  const { control, failure } = lastChange;
  const hasField = control === 'share' || control === 'nickname';
  if (failure) return message(id, 'error', hasField ? undefined : words.say(failure.text));

  const text = savedText(lastChange, agent);
  if (!text) return message(id, 'saved', undefined);
  const sentence = words.say(text, { name: words.name(agent), share: agent.share });
  if (text !== 'savedPause' || overview.shadow || overview.defaultShare === '0%')
    return saved(id, lastChange, sentence);
  const approval = html`<input type="hidden" name="share" value="0"><button>${words.say('requireApproval')}</button>`;
  const offer = form(view, 'new-agents', 'default-share', undefined, approval);
  return saved(id, lastChange, `${sentence} ${words.say('approvalOffer')}`, offer);
}

function savedText({ control }: LastChange, { paused, barred }: Agent): TextName | undefined {
  if (control === 'pause') return paused ? 'savedPause' : undefined;
  if (control === 'resume') return paused ? undefined : 'savedResume';
  if (control === 'delete-key') return 'savedDeleteKey';
  if (control === 'nickname') return 'savedNickname';
  if (control === 'share' || control === 'reset') return barred === 'pending' ? 'savedPending' : 'savedShare';
  return undefined;
}

export function defaultShareMessage({ words, overview: { defaultShare: share }, lastChange }: View): Html {
  const id = 'new-agents-result';
  if (lastChange?.control !== 'default-share' || lastChange.failure) return message(id, 'saved', undefined);
  return saved(id, lastChange, share === '0%' ? words.say('approvalOn') : words.say('savedDefault', { share }));
}

/** The message after a change to an agent that has no card on the page. It stands where the card was. */
export function goneMessage({ words, overview, listing, lastChange }: View): Html | false {
  const id = 'page-result';
  const isAmong = (agents: readonly Agent[]): boolean =>
    agents.some(({ agent }) => cardIdOf(agent) === lastChange?.cardId);
  if (lastChange?.cardId === undefined || isAmong(listing.agents)) return false;
  if (lastChange.failure) return message(id, 'error', words.say(lastChange.failure.text));
  if (lastChange.control === 'delete-key') return saved(id, lastChange, words.say('savedDeleteKey'));
  const isRemoved = lastChange.control === 'remove' && !isAmong(overview.grants);
  return isRemoved && saved(id, lastChange, words.say('savedRemove'));
}

/** The script adds `data-outcome` to the address of each live update, and so learns when the message is untrue. */
function saved(id: string, { control, cardId, place }: LastChange, sentence: string, offer?: Html): Html {
  const query = new URLSearchParams({
    done: control,
    ...(cardId && { for: cardId }),
    ...(place && { place: String(place) }),
  });
  return message(id, 'saved', html`<p tabindex="-1" data-outcome="${String(query)}">${sentence}</p>${offer}`);
}
