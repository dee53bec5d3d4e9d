import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { MAX_ID_LENGTH } from '../../policy/values.ts';
import { mayApproveById } from '../changes.ts';
import type { Failure } from '../failure.ts';
import { isWaiting, keyOf, queryOf } from '../listing.ts';
import type { Words } from '../words.ts';
import { agentCard } from './agent.ts';
import { colorsOf } from './colors.ts';
import { form, message, type View } from './parts.ts';
import { HATCHING, quotaCard } from './quota.ts';
import { offeredShare, shareForm } from './share.ts';

/** With fewer agents than this, a search box is only in the way. */
const SEARCH_FROM = 7;

export function overviewPage(content: Omit<View, 'hues'>): Html {
  const view = { ...content, hues: colorsOf(content.overview.grants) };
  const { words, listing, outcome } = view;
  const isStray = outcome?.key !== undefined && !listing.agents.some(({ agent }) => keyOf(agent) === outcome.key);
  const stray = isStray ? outcome.failure : undefined;
  return html`<main data-address="${queryOf(listing.query)}">
    <div class="title">
      <div><h1>${words.say('title')}</h1><p>${words.say('intro')}</p></div>
      <button id="live" class="quiet" type="button" aria-pressed="true">${words.say('live')}</button>
    </div>
    ${message('page-result', 'error', stray && words.say(stray.text))}
    ${HATCHING}${quotaCard(view)}${approvalById(view)}${agentList(view)}${!view.overview.shadow && newAgents(view)}
  </main>`;
}

export function failurePage(words: Words, failure: Failure): Html {
  const canGoBack = failure.code !== 'agent-refused' && failure.code !== 'not-found';
  return html`<main><div class="card empty">
    <h1>${words.say('title')}</h1>
    <p id="failure">${words.say(failure.text)}</p>
    ${canGoBack && html`<p><a href="?">${words.say('back')}</a></p>`}
  </div></main>`;
}

function approvalById(view: View): Html | false {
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

function agentList(view: View): Html {
  const { words, overview, listing } = view;
  const count = overview.grants.length;
  const waiting = overview.grants.filter(isWaiting).length;
  const search = html`<form id="search" role="search" class="row">
    <input type="search" name="q" value="${listing.search}" aria-label="${words.say('searchLabel')}"
      placeholder="${words.say('searchLabel')}">
    <button>${words.say('search')}</button>
  </form>`;
  const empty = html`<div id="empty" class="card empty">
    <svg viewBox="0 0 48 48" aria-hidden="true">
      <rect x="8" y="15" width="32" height="24" rx="8"/><path d="M24 15V9m-6 16v3m12-3v3M3 25v5m42-5v5"/><circle cx="24" cy="7" r="2"/>
    </svg>
    <h3>${words.say('emptyTitle')}</h3><p>${words.say('emptyHelp')}</p>
  </div>`;
  return html`<section id="agents" aria-labelledby="agents-title">
    <div class="toolbar">
      <h2 id="agents-title">${words.say('agents')} <span>${count > 0 && words.number(count)}</span></h2>
      ${waiting > 0 && html`<a id="waiting" href="?only=waiting">${words.say('waiting', { count: waiting })}</a>`}
      ${listing.total < count && html`<a id="all" href="?">${words.say('showAll')}</a>`}
      ${count >= SEARCH_FROM && search}
    </div>
    ${count === 0 && empty}
    ${count > 0 && listing.agents.length === 0 && html`<p id="no-match" class="card empty">${words.say('noMatch')}</p>`}
    <ul id="list">${listing.agents.map((agent) => agentCard(view, agent))}</ul>
    ${listing.pages > 1 && pager(view)}
  </section>`;
}

function pager({ words, listing: { query, page, pages, total, skipped, agents } }: View): Html {
  const link = (text: 'previous' | 'next', to: number): Html =>
    to < 1 || to > pages
      ? html`<span></span>`
      : html`<a id="${text}" href="${queryOf(query, { page: String(to) })}#agents">${words.say(text)}</a>`;
  const range = { first: skipped + 1, last: Math.min(total, skipped + agents.length), total };
  return html`<nav id="pager" aria-label="${words.say('pages')}">
    ${link('previous', page - 1)}<p>${words.say('range', range)}</p>${link('next', page + 1)}
  </nav>`;
}

function newAgents(view: View): Html {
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
