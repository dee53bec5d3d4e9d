import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import type { Failure } from '../failure.ts';
import { leadOf } from '../highlights.ts';
import { cardIdOf, isWaiting, queryOf } from '../listing.ts';
import type { Agent } from '../overview.ts';
import type { Words } from '../words.ts';
import { agentCard } from './agent.ts';
import { colorsOf, formatColors } from './colors.ts';
import { approvalById, newAgents } from './controls.ts';
import { connectCard, otherKeys } from './keys.ts';
import { goneMessage } from './messages.ts';
import type { View } from './parts.ts';
import { PATTERNS, quotaCard } from './quota.ts';

/** With fewer agents than this, a search box is only in the way. */
const SEARCH_FROM = 7;

export function overviewPage(content: Omit<View, 'colors' | 'lead'>): Html {
  const { words, overview, listing } = content;
  const query = new URLSearchParams(listing.query);
  const colors = colorsOf(overview, query.get('colors'));
  const lead = leadOf(overview, query.get('lead'));
  query.set('colors', formatColors(colors));
  const view = { ...content, listing: { ...listing, query }, colors, lead };
  return html`<main data-address="${queryOf(query, { lead: lead?.name })}">
    <div class="title">
      <div><h1>${words.say('title')}</h1><p>${words.say('intro')}</p></div>
      <button id="live" class="quiet" type="button" aria-pressed="true">${words.say('live')}</button>
    </div>
    ${loopNotice(view)}
    ${PATTERNS}${quotaCard(view)}${approvalById(view)}${agentList(view)}${otherKeys(view)}
    ${view.offersKeys && connectCard(view)}${!overview.shadow && newAgents(view)}
  </main>`;
}

function agentList(view: View): Html {
  const { words, overview, listing } = view;
  const count = overview.grants.length;
  const waiting = overview.grants.filter(isWaiting).length;
  const cards = listing.agents.map((agent) => agentCard(view, agent));
  const gone = goneMessage(view);
  if (gone) cards.splice(view.lastChange?.place ?? 0, 0, html`<li>${gone}</li>`);
  const search = html`<form id="search" action="#agents" role="search" class="row">
    <input type="search" name="q" value="${listing.search}" aria-label="${words.say('searchLabel')}"
      placeholder="${words.say('searchLabel')}">
    <input type="hidden" name="colors" value="${listing.query.get('colors')}">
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
      ${waiting > 0 && html`<a id="waiting" href="${listLink(view, 'waiting')}">${words.say('waiting', { count: waiting })}</a>`}
      ${listing.total < count && html`<a id="all" href="${listLink(view)}">${words.say('showAll')}</a>`}
      ${view.offersKeys && count > 0 && html`<a id="to-connect" href="#connect">${words.say('connect')}</a>`}
      ${count >= SEARCH_FROM && search}
    </div>
    ${count === 0 && empty}
    ${count > 0 && listing.agents.length === 0 && html`<p id="no-match" class="card empty">${words.say('noMatch')}</p>`}
    <ul id="list">${cards}</ul>
    ${pager(view)}
  </section>`;
}

/** Names the agents that are in a loop. It comes first, since the limits alone can fill a screen. */
function loopNotice(view: View): Html {
  const { words, overview } = view;
  const looping = overview.grants.filter(({ looping }) => looping);
  const links = looping.map((agent) => html` <a href="${agentLink(view, agent)}"><bdi>${words.name(agent)}</bdi></a>`);
  const text = looping.length > 0 && html`<b>${words.say('loops')}</b>${links}`;
  return html`<p id="loops" class="status alarm" data-announce>${text}</p>`;
}

function pager({ words, listing }: View): Html | false {
  const { query, total, skipped, agents } = listing;
  if (listing.previous === undefined && listing.next === undefined) return false;
  const link = (side: 'previous' | 'next'): Html =>
    listing[side] === undefined
      ? html`<span></span>`
      : html`<a id="${side}" href="${queryOf(query, { from: listing[side] })}#agents">${words.say(side)}</a>`;
  const range = { first: skipped + 1, last: skipped + agents.length, total };
  return html`<nav id="pager" aria-label="${words.say('pages')}">
    ${link('previous')}<p>${words.say('range', range)}</p>${link('next')}
  </nav>`;
}

/** The address of the list's first page, in order of attention and with no filter but `only`. */
function listLink({ listing }: View, only?: string): string {
  return `${queryOf(listing.query, { q: undefined, first: undefined, from: undefined, only })}#agents`;
}

/** The address of an agent's card, whichever page it is on. */
function agentLink(view: View, agent: Agent): string {
  const cardId = cardIdOf(agent.agent);
  return view.listing.agents.includes(agent) ? `#${cardId}` : listLink(view, cardId);
}

/** The script shows the contents of `#failure` over the page that is open. */
export function failurePage(words: Words, failure: Failure, hasSignIn: boolean): Html {
  // Asking for the page again is what takes a visitor to the application's sign-in.
  const signIn = failure.code === 'signed-out' && hasSignIn && html` <a href="?">${words.say('signIn')}</a>`;
  const canGoBack = !signIn && failure.code !== 'agent-refused' && failure.code !== 'not-found';
  return html`<main><div class="card empty">
    <h1>${words.say('title')}</h1>
    <p id="failure">${words.say(failure.text)}${signIn}</p>
    ${canGoBack && html`<p><a href="?">${words.say('back')}</a></p>`}
  </div></main>`;
}
