/**
 * The account page's script. The server renders everything. The script sends forms and fetches the page again in the
 * background, and changes only what differs, so that focus, typing and a screen reader's place all stay.
 */
import { LivePage } from './live-page.ts';
import { announce } from './notices.ts';
import { previewShare } from './preview.ts';

const POLL_MS = 2000;

function start(main: HTMLElement): void {
  const page = new LivePage(main);
  let isLive = true;

  async function poll(): Promise<void> {
    if (isLive && !document.hidden) await page.refresh(() => isLive).catch(reportError);
    setTimeout(poll, POLL_MS);
  }

  main.addEventListener('click', (event) => {
    const control = (event.target as Element).closest('button, summary');
    // By the second click of a double-click, Pause may have become Resume.
    if (control && event.detail > 1) event.preventDefault();
    else if (control?.id === 'copy') copySecret(control as HTMLElement);
    else if (control?.id === 'live') {
      isLive = !isLive;
      control.setAttribute('aria-pressed', String(isLive));
    }
  });

  main.addEventListener('submit', (event) => {
    const form = event.target as HTMLFormElement;
    if (form.method !== 'post') return;
    event.preventDefault();
    page.submit(form);
  });

  main.addEventListener('input', ({ target }) => {
    const { form, type, value } = target as HTMLInputElement;
    const field = form?.querySelector<HTMLInputElement>('.percent input');
    if (!form || !field) return;
    if (type === 'range') field.value = value;
    previewShare(form);
  });

  document.body.classList.add('scripted');
  setTimeout(poll, POLL_MS);
}

/** Unlike `navigator.clipboard`, this also works without TLS. If it fails, the secret is left selected. */
function copySecret(button: HTMLElement): void {
  getSelection()?.selectAllChildren(document.getElementById('secret') as HTMLElement);
  if (!document.execCommand('copy')) return;
  button.textContent = button.dataset.copied ?? '';
  announce(button.textContent);
}

const main = document.querySelector<HTMLElement>('main[data-address]');
if (main) start(main);
