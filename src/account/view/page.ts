import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { isWaiting, queryOf } from '../listing.ts';
import { agentCard } from './agent.ts';
import { colorsOf } from './colors.ts';
import { approvalById, newAgents } from './controls.ts';
import { pageMessage } from './outcome.ts';
import type { View } from './parts.ts';
import { HATCHING, quotaCard } from './quota.ts';

/** With fewer agents than this, a search box is only in the way. */
const SEARCH_FROM = 7;

export function overviewPage(content: Omit<View, 'hues'>): Html {
  const view = { ...content, hues: colorsOf(content.overview.grants) };
  const { words, listing } = view;
  return html`<main data-address="${queryOf(listing.query)}">
    <div class="title">
      <div><h1>${words.say('title')}</h1><p>${words.say('intro')}</p></div>
      <button id="live" class="quiet" type="button" aria-pressed="true">${words.say('live')}</button>
    </div>
    ${pageMessage(view)}
    ${HATCHING}${quotaCard(view)}${approvalById(view)}${agentList(view)}${!view.overview.shadow && newAgents(view)}
  </main>`;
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
