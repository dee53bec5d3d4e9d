import { html } from 'hono/html';
import { isUserScope } from '../../model/limit.ts';
import { isPrepaid, needsTopUp } from '../../pages/credit.ts';
import type { Html } from '../../pages/html.ts';
import { type AccountLimit, ownUse, type Refusal } from '../activity.ts';
import type { Agent } from '../overview.ts';
import type { TextName } from '../texts.ts';
import type { View } from './parts.ts';

const LONG_WAIT_MS = 60_000;
/** An allowance that is 90% used is said to have been reached. */
const NEARLY_ALL = 0.9;

const ADVICE = {
  limit: 'raiseLimit',
  'smaller-call': 'smallerCalls',
  'running-calls': 'runningCalls',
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
  const { words } = view;
  const { looping, refusal } = agent;
  if (refusal === undefined) return looping && html`<b>${words.say('limited')}</b>`;
  if (lacksCredit(view, refusal)) return creditLine(view, agent, refusal);
  const facts = sentences(...reasonOf(view, agent, refusal), waitOf(view, agent, refusal));
  const [advice, history] = [adviceOf(view, agent, refusal), historyOf(view, refusal)];
  return html`<b>${words.say(looping ? 'limited' : headingOf(refusal))}</b> ${facts}
    <span class="advice">${advice} <span>${history}</span></span>`;
}

/** Whether a prepaid budget refuses it, and a higher share would not help. */
function lacksCredit({ overview }: View, refusal: Refusal): boolean {
  const limit = overview.limits.find(({ name }) => name === refusal.limit);
  return needsTopUp(refusal) || (refusal.remedy.kind === 'limit' && limit !== undefined && isPrepaid(limit));
}

function creditLine(view: View, agent: Agent, refusal: Refusal): Html {
  const { words } = view;
  const [cause, advice] = isUserScope(refusal.scope)
    ? [words.say('refusedCredit'), words.say('topUp')]
    : [poolOf(view, agent, refusal), words.say('topUpPool')];
  return html`<b>${words.say('outOfCredit')}</b> ${cause}
    <span class="advice">${advice} <span>${historyOf(view, refusal)}</span></span>`;
}

function sentences(...some: (string | false)[]): string {
  return some.filter(Boolean).join(' ');
}

function headingOf({ reason, remedy }: Refusal): TextName {
  if (reason === 'too-costly') return 'tooCostly';
  return remedy.kind === 'kept' || remedy.kind === 'running-calls' ? 'heldBack' : 'outOfQuota';
}

function reasonOf(view: View, agent: Agent, refusal: Refusal): (string | false)[] {
  const { words, overview } = view;
  const { scope, remedy } = refusal;
  if (!isUserScope(scope)) return [poolOf(view, agent, refusal), remedy.kind === 'kept' && words.say('keptForOthers')];
  const limit = overview.limits.find(({ name }) => name === refusal.limit);
  // The only limit of a user's that the page does not list is the one on messages that spend no quota.
  if (limit === undefined) return [words.say('refusedFlood')];
  const values = { limit: isPrepaid(limit) ? words.say('credit') : words.amount(limit, limit.limit) };
  // This tells the user why a higher share is not offered.
  const areAllOut =
    scope === 'grant' &&
    limit.agentsOutUntil !== undefined &&
    limit.agents > ownUse(agent, overview.limits.indexOf(limit));
  return [words.say(causeOf(view, agent, refusal, limit), values), areAllOut && words.say('refusedAgents', values)];
}

function poolOf({ words }: View, { operatorName }: Agent, { scope }: Refusal): string {
  if (scope !== 'operator') return words.say(scope === 'tenant' ? 'refusedTenant' : 'refusedService');
  return operatorName ? words.say('refusedOperator', { operator: operatorName }) : words.say('refusedUnverified');
}

/** A limit can refuse with room to spare, and is then not said to have been reached. */
function causeOf({ overview }: View, agent: Agent, refusal: Refusal, limit: AccountLimit): TextName {
  const { scope, reason, reserved, remedy, cost } = refusal;
  const { used = 0, limit: allowance = 0 } = agent.limits[overview.limits.indexOf(limit)] ?? {};
  // Spent credit does not come back, so a call that is within the share may still never fit.
  const isWithinShare = limit.toppedUp !== undefined && (cost?.[limit.unit] ?? 0) <= allowance;
  if (reason === 'too-costly') return isWithinShare ? 'refusedShareLeft' : 'refusedTooLarge';
  if (reserved) return 'refusedReserved';
  if (remedy.kind === 'kept') return 'refusedKept';
  if (scope === 'user') return limit.used < NEARLY_ALL * limit.limit ? 'refusedAgentsShort' : 'refusedUser';
  if (scope === 'agents')
    return limit.agents < NEARLY_ALL * (limit.limit - limit.reserve) ? 'refusedAgentsShort' : 'refusedAgents';
  if (used < NEARLY_ALL * allowance) return 'refusedLately';
  return agent.surplus ? 'refusedSurplus' : 'refusedShare';
}

function waitOf({ words, overview: { now } }: View, { looping }: Agent, { reason, until }: Refusal): string | false {
  if (reason === 'too-costly') return words.say('neverPasses');
  // A loop takes what a rate gives back at once, so only a long wait is worth telling.
  if (until === undefined || (looping && until - now <= LONG_WAIT_MS)) return false;
  return words.say('agentBack', { when: words.until(until, now) });
}

function adviceOf({ words }: View, { looping }: Agent, { remedy }: Refusal): string | false {
  if (looping) return words.say(remedy.kind === 'share' ? 'limitedHelp' : 'limitedAtCapHelp');
  if (remedy.kind === 'share')
    return words.say(remedy.thenWait ? 'raiseShareAndWait' : 'raiseShare', { share: remedy.share });
  return remedy.kind !== 'wait' && remedy.kind !== 'kept' && words.say(ADVICE[remedy.kind]);
}

/** What was refused, and since when. A cost of one unit, or a first refusal just now, is no news. */
function historyOf({ words, overview }: View, { cost = {}, unit, since }: Refusal): string {
  const units = cost[unit] ?? 0;
  const asked = units > 1 && words.say('refusedCost', { amount: words.quantity(unit, units) });
  const isOld = since !== undefined && overview.now - since >= LONG_WAIT_MS;
  const began = isOld && words.say('refusedSince', { when: words.ago(since, overview.now) });
  return sentences(asked, began);
}
