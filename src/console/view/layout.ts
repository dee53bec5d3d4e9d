import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { PageResponses } from '../../pages/responses.ts';
import { MAX_ID_LENGTH } from '../../policy/values.ts';
import type { Failure } from '../failure.ts';
import type { AdminConsoleOptions } from '../options.ts';
import type { Place } from '../place.ts';
import { KIND_NAMES, spanName } from '../words.ts';
import { hidden } from './fields.ts';
import { doneNotice } from './notice.ts';
import { untrusted } from './parts.ts';
import { STYLE } from './style.ts';
import { type Content, kindsFor, linkTo, type View } from './view.ts';

type Looks = Pick<AdminConsoleOptions, 'title' | 'signOutUrl' | 'madeUp'>;

const LOGO = html`<svg class="logo" viewBox="0 0 24 24" aria-hidden="true"><rect width="24" height="24" rx="6"/>
  <path d="M6 13h3v5H6zM10.5 6h3v12h-3zM15 10h3v8h-3z"/></svg>`;

/**
 * A browser's Back button shows an error in place of the answer to a POST, unless the browser was allowed to store that
 * answer. These answers are failures, and have only a message and the form.
 */
export function keptForBack(request: Request, response: Response): Response {
  if (request.method === 'POST' && response.status >= 400) response.headers.set('cache-control', 'private, max-age=0');
  return response;
}

/** What every page of the console has around its content. */
export class Layout extends PageResponses {
  readonly #looks: Looks;
  readonly #name: string;

  constructor(looks: Looks) {
    super({ style: STYLE, signOutUrl: looks.signOutUrl });
    this.#looks = looks;
    this.#name = looks.title ?? 'grantquota';
  }

  async page(view: View, { title, heading, tools, span, form, panels }: Content): Promise<Response> {
    const [notice, ...parts] = await Promise.all([doneNotice(view), form, ...panels]);
    const followsAction = view.intent !== undefined || view.query.has('done');
    const body = html`${this.#header(view)}<main ${followsAction && html`class="shielded"`}>
      <div class="title"><div>${heading}${span && html`<p id="range">${spanName(span, view.now)}</p>`}</div>${tools && html`<div class="tools">${tools}</div>`}</div>
      ${notice}<div class="panels">${parts}</div>
    </main>`;
    return this.#whole(title, body, view.failure?.status);
  }

  /** One small card with no navigation, for a visitor who may not be staff. */
  alone(title: string, content: Html, status: number): Promise<Response> {
    const body = html`<main class="alone"><p class="brand">${LOGO}${this.#name}</p>
      <div class="card"><h1>${title}</h1>${content}</div></main>`;
    return this.#whole(title, body, status);
  }

  failure({ code, message, status }: Failure): Promise<Response> {
    const content = html`<p id="failure">${message}</p><a class="button" href="?">Go to the console</a>`;
    return this.alone(code === 'not-found' ? 'Not found' : 'That did not work', content, status);
  }

  #whole(title: string, body: Html, status?: number): Promise<Response> {
    return this.html(this.document('en', `${title} · ${this.#name}`, html`<body>${body}</body>`), status);
  }

  #header(view: View): Html {
    const { access, place, name } = view;
    const { signOutUrl, madeUp } = this.#looks;
    return html`<header>
      ${madeUp && html`<p class="made-up"><b>Made-up data.</b> None of this use is real.</p>`}
      <div class="bar">
        <p class="brand">${LOGO}${this.#name}${access.tenant !== undefined && untrusted(access.tenant)}</p>
        <form role="search">${hidden({ view: 'search' })}
          <input type="search" name="q" value="${place.q}" maxlength="${MAX_ID_LENGTH}" aria-label="Search by id"
            placeholder="Search users, agents, operators…">
        </form>
        <div class="visitor">${untrusted(name)}
          ${signOutUrl && html`<form method="post" action="${signOutUrl}"><button class="quiet">Sign out</button></form>`}
        </div>
      </div>
      <nav class="tabs" aria-label="Console">${tabs(view)}</nav>
    </header>`;
  }
}

function tabs(view: View): Html[] {
  const { access, place } = view;
  const kinds = kindsFor(view);
  const all: (readonly [string, Place])[] = [
    ['Overview', { view: 'overview' }],
    ...kinds.map((by) => [KIND_NAMES[by][1], { view: 'list', by }] as const),
    ['In force', { view: 'in-force' }],
    ['Audit log', { view: 'audit' }],
    ...(access.demand ? [['Shadow mode', { view: 'shadow' }] as const] : []),
    ['Export', { view: 'export' }],
  ];
  const here = place.view === 'list' ? (place.by ?? 'user') : (place.view ?? 'overview');
  return all.map(([text, to]) => {
    return html`<a href="${linkTo(view, to)}" ${(to.by ?? to.view) === here && html`aria-current="true"`}>${text}</a>`;
  });
}
