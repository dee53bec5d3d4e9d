import { announce, textOf, warn } from './notices.ts';
import { type PatchRules, patch } from './patch.ts';
import { previewShare } from './preview.ts';

const TIMEOUT_MS = 20_000;
const ERROR = '.error:not(:empty)';
/** What is read out when it appears or changes. */
const NEWS = '[data-announce], [data-outcome]';

/** What the server answered. Every part is missing if it could not be reached. */
interface Answer {
  readonly ok?: boolean;
  readonly main?: Element | null;
  /** In place of `main`: why the page cannot be shown, with a link to sign in if that would help. */
  readonly failure?: Element | null;
  readonly isSignedOut?: boolean;
}

/** A change that the user has asked for. */
interface Submission {
  readonly form: HTMLFormElement;
  readonly body: URLSearchParams;
  /** The forms whose text the change settles, each with its values at the time that it was asked for. */
  readonly settles: ReadonlyMap<Element | null, string>;
}

/** Keeps the page's `main` element like the server's, and sends the user's changes one at a time. */
export class LivePage {
  readonly #main: HTMLElement;
  /** The changes that have no answer yet. */
  readonly #pending = new Set<Submission>();
  #last: Submission | undefined;
  #queue: Promise<void> = Promise.resolve();
  /** The warning that a change was not saved stays true when the server is back. */
  #warnsOfLostChange = false;

  constructor(main: HTMLElement) {
    this.#main = main;
  }

  /** Shows the server's present state, if `isWanted` still holds when the answer comes. */
  async refresh(isWanted: () => boolean): Promise<void> {
    if (this.#pending.size > 0) return;
    const last = this.#last;
    // The server repeats the message about the last change only while that message is true.
    const answer = await this.#load({}, this.#main.querySelector<HTMLElement>('[data-outcome]')?.dataset.outcome);
    // An answer that crossed with a change may show the state before it.
    if (last !== this.#last || !isWanted()) return;

    if (answer.isSignedOut) this.#warnOf(answer, textOf('stale'));
    else if (!this.#warnsOfLostChange) warn(...(answer.main ? [] : [textOf('stale')]));
    if (!answer.main) return;

    const before = this.#texts(NEWS);
    patch(this.#main, answer.main, {
      keepsElement: (element, fresh) => isDraft(element) || element.matches(ERROR) || keepsSecret(element, fresh),
      keepsText: () => false,
    });
    const after = this.#texts(NEWS);
    if (after.join() !== before.join()) announce(...after.filter((text) => !before.includes(text)));
  }

  submit(form: HTMLFormElement): void {
    if (form.matches('[aria-busy]') && form.querySelector('[data-once]')) return;
    const body = valuesOf(form);
    // A reset overrules what was typed into the share's field beside it.
    const isReset = form.querySelector('[data-resets]') !== null;
    const overruled = isReset && form.closest('.card')?.querySelector<HTMLFormElement>('.share form');
    const forms = overruled ? [form, overruled] : [form];
    const submission = { form, body, settles: new Map(forms.map((each) => [each, String(valuesOf(each))])) };

    this.#last = submission;
    this.#pending.add(submission);
    form.setAttribute('aria-busy', 'true');
    announce(textOf('saving'));
    this.#queue = this.#queue.then(() => this.#save(submission)).catch(reportError);
  }

  async #save(submission: Submission): Promise<void> {
    const { form, body } = submission;
    const answer = await this.#load({ method: 'POST', body });
    this.#pending.delete(submission);
    if (![...this.#pending].some((other) => other.form === form)) form.removeAttribute('aria-busy');
    if (answer.main) return this.#showOutcome(submission, answer.main, answer.ok === true);
    announce();
    this.#warnOf(answer, textOf('notSaved'));
    this.#warnsOfLostChange = !answer.isSignedOut;
  }

  #showOutcome({ settles }: Submission, fresh: Element, isSaved: boolean): void {
    this.#warnsOfLostChange = false;
    warn();
    const forms = [...this.#main.querySelectorAll('form')].filter((form) => settles.has(form));
    const unsaved = forms.filter((form) => !isSaved || String(valuesOf(form)) !== settles.get(form));
    const rules: PatchRules = {
      keepsElement: (element, next) => (isDraft(element) && !settles.has(element)) || keepsSecret(element, next),
      keepsText: ({ form, type }) => type !== 'hidden' && unsaved.some((other) => other === form),
    };
    const messageId = fresh.querySelector('[data-message]:not(:empty)')?.id ?? '';
    const before = this.#texts('[data-announce]');
    const focused = document.activeElement;
    patch(this.#main, fresh, rules);
    for (const form of unsaved) previewShare(form);

    const message = document.getElementById(messageId);
    const sentence = message?.querySelector('p') ?? message;
    const news = this.#texts('[data-announce]').filter((text) => !before.includes(text));
    announce(sentence?.textContent ?? '', ...news);

    // A user who has gone on to another field keeps the focus there.
    const invalid = message?.closest('form')?.querySelector<HTMLElement>('[aria-invalid=true]');
    if (invalid && !(focused instanceof HTMLInputElement)) invalid.focus();
    else if (!focused?.isConnected || message?.querySelector('#secret')) sentence?.focus();
  }

  async #load(options: RequestInit, outcome = ''): Promise<Answer> {
    const url = new URL(this.#main.dataset.address ?? '', location.href);
    for (const [name, value] of new URLSearchParams(outcome)) url.searchParams.set(name, value);
    for (const { id } of this.#main.querySelectorAll('[data-agent]')) url.searchParams.append('shown', id);
    const headers = { 'grantquota-live': '1' };
    try {
      const response = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
      const page = new DOMParser().parseFromString(await response.text(), 'text/html');
      const [main, failure] = [page.querySelector('main[data-address]'), page.getElementById('failure')];
      return { ok: response.ok, main, failure, isSignedOut: response.status === 401 };
    } catch {
      return {};
    }
  }

  #warnOf({ failure }: Answer, otherwise: string): void {
    this.#warnsOfLostChange = false;
    warn(...(failure?.childNodes ?? [otherwise]));
  }

  #texts(selector: string): string[] {
    return [...this.#main.querySelectorAll(selector)].map(({ textContent }) => textContent.trim()).filter(Boolean);
  }
}

/** Whether this is a form with text that is not saved: the user has typed it, or the server has refused it. */
function isDraft(element: Element): boolean {
  if (!(element instanceof HTMLFormElement)) return false;
  const fields = [...element.querySelectorAll<HTMLInputElement>('input[name]')];
  return fields.some(({ value, defaultValue }) => value !== defaultValue) || element.querySelector(ERROR) !== null;
}

/** A key's secret comes only once. It stays until another takes its place, or the server says that its key has gone. */
function keepsSecret(element: Element, fresh: Element): boolean {
  const id = element.getAttribute('data-secret-of');
  return id !== null && !fresh.hasAttribute('data-secret-of') && (fresh.getAttribute('data-keys') ?? id).includes(id);
}

function valuesOf(form: HTMLFormElement): URLSearchParams {
  return new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
}
