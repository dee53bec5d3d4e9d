import { MONEY_FORMATS } from '../../pages/dollars.ts';

/**
 * Runs in the browser. The server renders everything; this fetches it again and changes only what differs, so that
 * focus, typing and a screen reader's place all stay. It is text, so that no build step can alter what the CSP hashes.
 */
export const SCRIPT = String.raw`
const POLL_MS = 2000;
const TIMEOUT_MS = 20000;
const main = document.querySelector('main');
const alert = document.getElementById('alert');
const announcer = document.getElementById('announcer');
const numbers = new Intl.NumberFormat(document.documentElement.lang);
const MONEY_FORMATS = ${JSON.stringify(MONEY_FORMATS)};
/** Forms with input that is not saved yet. */
const edited = new Set([...document.querySelectorAll('form:has(.error:not(:empty))')]);
let saves = 0;
let saving = Promise.resolve();
let isLive = true;

/** Makes old like fresh. Only the answer to a change, which has a form, replaces messages. */
function patch(old, fresh, form) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.id === 'live' || (!form && old.matches('[data-message]'))) return;
  const isInUse = edited.has(old) || (old.matches('form') && old.querySelector('input:focus'));
  if (isInUse && old !== form) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === 'open' || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.matches('input') && old.value !== fresh.value) old.value = fresh.value;

  const unmatched = [...old.childNodes];
  const pairs = [...fresh.childNodes].map((node) => {
    const index = unmatched.findIndex((other) => other.nodeName === node.nodeName && other.id === node.id);
    return [index < 0 ? undefined : unmatched.splice(index, 1)[0], node];
  });
  for (const node of unmatched) node.remove();
  let previous;
  for (const [match, node] of pairs) {
    if (match) patch(match, node, form);
    const kept = match ?? node;
    const next = previous ? previous.nextSibling : old.firstChild;
    // Moving an element would cost it its focus, so text makes way instead.
    if (!match || (kept !== next && kept.nodeType !== Node.ELEMENT_NODE)) old.insertBefore(kept, next);
    previous = kept;
  }
}

async function load(query, options) {
  const url = new URL(query, location.href);
  for (const { id } of main.querySelectorAll('[data-agent]')) url.searchParams.append('shown', id);
  const headers = { 'grantquota-live': '1' };
  const response = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const template = document.createElement('template');
  template.innerHTML = await response.text();
  return template.content;
}

function dollars(millionths) {
  const { usual, small, smallBelow } = MONEY_FORMATS;
  return (millionths / 1e6).toLocaleString(document.documentElement.lang, millionths < smallBelow ? small : usual);
}

function warn(text) {
  if (alert.textContent !== text) alert.textContent = text;
}

async function poll() {
  if (isLive && !document.hidden) {
    await saving;
    const before = saves;
    const fresh = (await load(main.dataset.address).catch(() => {}))?.querySelector('main[data-address]');
    if (!fresh) warn(alert.textContent || document.body.dataset.stale);
    else if (before === saves && isLive) patch(main, fresh);
    if (fresh && alert.textContent === document.body.dataset.stale) warn('');
  }
  setTimeout(poll, POLL_MS);
}

async function save(form, body) {
  saves++;
  announcer.textContent = '';
  const card = form.closest('.card');
  const answer = await load(main.dataset.address, { method: 'POST', body }).catch(() => {});
  const fresh = answer?.querySelector('main[data-address]');
  if (!fresh) return warn(answer?.querySelector('#failure')?.textContent ?? document.body.dataset.notSaved);
  warn('');
  // A reset overrules what was typed beside it.
  if (!body.has('nickname')) edited.delete(card.querySelector('.share form'));
  const id = fresh.querySelector('[data-message]:not(:empty)')?.id;
  edited.delete(form);
  patch(main, fresh, form);
  const message = document.getElementById(id);
  announcer.textContent = (message?.querySelector('p') ?? message)?.textContent ?? '';
  const field = message?.closest('form')?.querySelector('[aria-invalid]');
  if (field) edited.add(field.form);
  if (field) field.focus();
  else if (document.activeElement === document.body) {
    // The button that was pressed has gone.
    (message?.closest('.card') ?? card).querySelector('.share button')?.focus();
  }
}

main.addEventListener('submit', (event) => {
  const form = event.target;
  if (form.method !== 'post') return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form));
  saving = saving.then(() => save(form, body)).catch(reportError);
});

main.addEventListener('input', ({ target }) => {
  const { form } = target;
  edited.add(form);
  const slider = form.querySelector('[type=range]');
  if (!slider) return;
  const field = form.elements.share;
  if (target === slider) field.value = slider.value;
  const share = Number(/^\s*(\d+(?:[.,]\d{0,2})?)\s*%?\s*$/.exec(field.value)?.[1].replace(',', '.'));
  if (!(share <= 100)) return;
  slider.value = share;
  const note = form.querySelector('[data-cap]');
  note.textContent = share > note.dataset.cap ? note.dataset.text : '';
  for (const amount of form.querySelectorAll('[data-size]')) {
    const { size, most, one, other } = amount.dataset;
    const part = Number((BigInt(size) * BigInt(Math.round(share * 100))) / 10000n);
    const units = share && Math.min(most, Math.max(1, part));
    const figure = 'money' in amount.dataset ? dollars(units) : numbers.format(units);
    amount.textContent = units === 1 ? one : other.replace('#', () => figure);
  }
});

if (main.dataset.address) {
  document.body.classList.add('scripted');
  document.getElementById('live').addEventListener('click', ({ currentTarget }) => {
    isLive = !isLive;
    currentTarget.setAttribute('aria-pressed', isLive);
  });
  setTimeout(poll, POLL_MS);
}
`;
