import { html } from 'hono/html';
import { allowanceOf } from '../../model/limit.ts';
import type { Html } from '../../pages/html.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import { type Percent, percentSchema } from '../../policy/values.ts';
import type { LimitUsage } from '../../quotas/usage.ts';
import { keyOf } from '../listing.ts';
import type { Agent, Overview } from '../overview.ts';
import { typedShare } from '../typed-share.ts';
import { faultOf, form, message, type View } from './parts.ts';

/** The share that an approve button offers: the first of the user's default, the plan's and 25% that is not 0%. */
export function offeredShare({ defaultShare, planShare }: Overview): Percent {
  return [defaultShare, planShare].find((share) => share !== '0%') ?? '25%';
}

/** The field for an agent's share or, with no agent, for the default, and what the percentage comes to. */
export function shareForm(view: View, agent: Agent | undefined, share: Percent, action: 'save' | 'approve'): Html {
  const { words, overview } = view;
  const key = agent && keyOf(agent.agent);
  const id = key ?? 'new-agents';
  const control = agent ? 'share' : 'default-share';
  const fault = faultOf(view, key, control);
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
          aria-label="${words.say('shareInPercent')}, ${owner}" aria-describedby="${id}-fault ${id}-meaning ${id}-cap"
          aria-invalid="${String(fault?.failure?.code === 'invalid-share')}"><span aria-hidden="true">%</span>
      </span>
      <button class="${action}" aria-label="${words.say(action)}, ${owner}">${words.say(action)}</button>
    </div>
    ${message(`${id}-fault`, 'error', fault?.failure && words.say(fault.failure.text))}
    <p id="${id}-meaning" class="meaning">${overview.limits.length > 0 && words.say('upTo')} ${meanings}</p>
    <p id="${id}-cap" class="note cap" data-cap="${cap}" data-text="${capped}">${(previewed ?? 0) > cap && capped}</p>`;
  return form(view, id, control, agent, fields);
}
