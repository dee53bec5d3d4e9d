import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import type { Agent } from '../overview.ts';
import type { Refusal } from '../refusals.ts';
import type { View } from './parts.ts';

const LONG_WAIT_MS = 60_000;
/** An agent that has used this part of its allowance is said to have reached it. */
const NEARLY_ALL = 0.9;

const REASONS = {
  agents: 'refusedAgents',
  user: 'refusedUser',
  operator: 'refusedOperator',
  tenant: 'refusedTenant',
  service: 'refusedService',
} as const;

/** What stops an agent, if anything does, and what the user can do about it. */
export function statusLines(view: View, agent: Agent): Html {
  return html`<p class="status ${agent.looping ? 'alarm' : 'warning'}">${limitLine(view, agent)}</p>
    <p class="status ${agent.status === 'pending' ? 'warning' : ''}">${settingLine(view, agent)}</p>`;
}

function settingLine({ words, overview }: View, { status }: Agent): Html | false {
  if (status === 'active' || status === 'limited') return false;
  const help = overview.block ? 'accountBlockedHelp' : (`${status}Help` as const);
  return html`<b>${words.say(status)}</b> ${words.say(help)}`;
}

function limitLine(view: View, agent: Agent): Html | false {
  const { words, overview } = view;
  const { looping, refusal } = agent;
  const reason = refusal && reasonOf(view, agent, refusal);
  const { until, higherShareHelps = false } = refusal ?? {};
  const back = until !== undefined && words.say('agentBack', { when: words.until(until, overview.now) });
  if (looping) {
    // A loop takes what a rate gives back at once, so only a long wait is worth telling.
    const isLong = until !== undefined && until - overview.now > LONG_WAIT_MS;
    const advice = refusal && words.say(higherShareHelps ? 'limitedHelp' : 'limitedAtCapHelp');
    return html`<b>${words.say('limited')}</b> ${reason} ${isLong && back} <br>${advice}`;
  }
  if (refusal === undefined) return false;
  return html`<b>${words.say('outOfQuota')}</b> ${reason} ${back} ${higherShareHelps && words.say('raiseShare')}`;
}

function reasonOf({ words, overview }: View, { operatorName, surplus, limits }: Agent, refusal: Refusal): string {
  const { scope, reserved } = refusal;
  if (scope === 'operator') {
    return operatorName ? words.say('refusedOperator', { operator: operatorName }) : words.say('refusedUnverified');
  }
  if (scope === 'tenant' || scope === 'service') return words.say(REASONS[scope]);
  const limit = overview.limits.find(({ name }) => name === refusal.limit);
  // The only limit of a user's that the page does not list is the one on messages that spend no quota.
  if (limit === undefined) return words.say('refusedFlood');
  const values = { limit: words.amount(limit, limit.limit) };
  if (reserved) return words.say('refusedReserved', values);
  if (scope !== 'grant') return words.say(REASONS[scope], values);
  // It can have room to spare: its calls are large, or its share has just been raised.
  const { used = 0, limit: allowance = 0 } = limits[overview.limits.indexOf(limit)] ?? {};
  if (used < NEARLY_ALL * allowance) return words.say('refusedLately', values);
  return words.say(surplus ? 'refusedSurplus' : 'refusedShare', values);
}
