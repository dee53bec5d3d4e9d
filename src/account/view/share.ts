import { html } from 'hono/html';
import { firstPassing } from '../../model/bisect.ts';
import { allowanceOf, type BasisPoints, WHOLE } from '../../model/limit.ts';
import { isLasting } from '../../model/period.ts';
import { isPrepaid } from '../../pages/credit.ts';
import type { Html } from '../../pages/html.ts';
import { typedShare } from '../../pages/typed-share.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import { type Percent, percentSchema } from '../../policy/values.ts';
import type { LimitUsage } from '../../quotas/usage.ts';
import { ownUse } from '../activity.ts';
import { backAt } from '../highlights.ts';
import { cardIdOf } from '../listing.ts';
import type { Agent, Overview } from '../overview.ts';
import { faultOf, form, message, type View } from './parts.ts';

/** The share that an approve button offers: the first of the user's default, the plan's and 25% that is not 0%. */
export function offeredShare({ defaultShare, planShare }: Overview): Percent {
  return [defaultShare, planShare].find((share) => share !== '0%') ?? '25%';
}

/** The field for an agent's share or, with no agent, for the default, and what the percentage comes to. */
export function shareForm(view: View, agent: Agent | undefined, share: Percent, action: 'save' | 'approve'): Html {
  const { words, overview } = view;
  const cardId = agent && cardIdOf(agent.agent);
  const id = cardId ?? 'new-agents';
  const control = agent ? 'share' : 'default-share';
  const fault = faultOf(view, cardId, control);
  const value = Number.parseFloat(share);
  const typed = fault?.typed ?? String(value);
  const previewed = typedShare(typed);
  const owner = agent ? words.name(agent) : words.say('newAgents');
  const { lowest, highest } = agent ? { lowest: agent.maxShare, highest: agent.maxShare } : overview.caps;
  const cap = percentSchema.parse(lowest);
  const capped = words.say(agent ? 'capped' : 'cappedDefault', { share: lowest });

  function meaning(limit: LimitUsage): Html {
    const { limit: size, reserve } = limit;
    const most = allowanceOf({ size, ceiling: size - reserve }, percentSchema.parse(highest));
    const amount = previewed !== undefined && words.amount(limit, allowanceOf({ size, ceiling: most }, previewed));
    return html`<span data-size="${size}" data-most="${most}" ${limit.unit === MONEY_UNIT && 'data-money'} data-one="${words.amount(limit, 1)}"
      data-other="${words.amount(limit, 2, '#')}">${amount}</span>`;
  }

  const meanings = overview.limits.map((limit, i) => html`${i > 0 && ', '}${meaning(limit)}`);
  const fields = html`
    <label class="caption" for="${id}-share">${words.say(agent?.barred === 'pending' ? 'shareIfApproved' : 'share')}</label>
    <div class="row">
      <input type="range" min="0" max="100" value="${value}" aria-label="${words.say('shareSlider')}, ${owner}">
      <span class="percent">
        <input id="${id}-share" name="share" value="${typed}" inputmode="decimal" autocomplete="off"
          aria-label="${words.say('shareInPercent')}, ${owner}" aria-describedby="${id}-fault ${id}-meaning ${id}-cap ${id}-stops"
          aria-invalid="${String(fault?.failure?.code === 'invalid-share')}"><span aria-hidden="true">%</span>
      </span>
      <button class="${action}" aria-label="${words.say(action)}, ${owner}">${words.say(action)}</button>
    </div>
    ${message(`${id}-fault`, 'error', fault?.failure && words.say(fault.failure.text))}
    <p id="${id}-meaning" class="meaning">${overview.limits.length > 0 && words.say('upTo')} ${meanings}</p>
    <p id="${id}-cap" class="note cap" data-cap="${cap}" data-text="${capped}">${(previewed ?? 0) > cap && capped}</p>
    <div id="${id}-stops" aria-live="polite">${agent && stopsOf(view, agent).map(stopNote)}</div>`;
  return form(view, id, control, agent, fields);
}

/** What a share that is too low would do under one limit. */
interface Stop {
  /** The highest share that the agent has spent already. */
  readonly most: BasisPoints;
  /** Whether its present share is no higher than that. */
  readonly isStopped: boolean;
  readonly text: string;
}

/** A stop for each limit under which a lower share would stop the agent for long, the longest wait first. */
export function stopsOf({ words, overview: { limits, now } }: View, agent: Agent): Stop[] {
  const lasting = limits.filter(({ period }) => isLasting(period)).sort((a, b) => backAt(b, now) - backAt(a, now));
  return lasting.flatMap((limit) => {
    const used = ownUse(agent, limits.indexOf(limit));
    if (used === 0) return [];
    const sizes = { size: limit.limit, ceiling: limit.limit - limit.reserve };
    const most = firstPassing(0, WHOLE + 1, (share) => allowanceOf(sizes, share) > used) - 1;
    const values = { amount: words.quantity(limit.unit, used), when: words.until(backAt(limit, now), now) };
    const ofBudget = isPrepaid(limit) ? 'wouldStopPrepaid' : 'wouldStop';
    const text = words.say(limit.resetsAt === undefined ? 'wouldStopRolling' : ofBudget, values);
    return { most, isStopped: percentSchema.parse(agent.share) <= most, text };
  });
}

/** The script shows the note once a share that low is typed. Without the script, it is there from the start. */
function stopNote({ most, isStopped, text }: Stop): Html {
  return html`<p class="note stop ${isStopped && 'known'}" data-stops-up-to="${most}">${text}</p>`;
}
