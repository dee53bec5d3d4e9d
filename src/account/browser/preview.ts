import { allowanceOf } from '../../model/limit.ts';
import { dollarFormat } from '../../pages/dollars.ts';
import { typedShare } from '../../pages/typed-share.ts';

const locale = document.documentElement.lang;
const formatDollars = dollarFormat(locale);

/** Shows what the text in a share's field comes to under each limit, or nothing if the text is not a share. */
export function previewShare(form: HTMLFormElement): void {
  const field = form.querySelector<HTMLInputElement>('.percent input');
  const slider = form.querySelector<HTMLInputElement>('[type=range]');
  const note = form.querySelector<HTMLElement>('[data-cap]');
  if (!field || !slider || !note) return;

  const share = typedShare(field.value);
  slider.value = share === undefined ? slider.defaultValue : String(share / 100);
  note.textContent = share !== undefined && share > Number(note.dataset.cap) ? (note.dataset.text ?? '') : '';
  for (const amount of form.querySelectorAll<HTMLElement>('[data-size]')) {
    amount.textContent = share === undefined ? '' : amountAt(share, amount.dataset);
  }
  // At 0% an agent stops for good, whatever it has used.
  const stops = [...form.querySelectorAll<HTMLElement>('[data-stops-up-to]')];
  const longest = share ? stops.find(({ dataset }) => share <= Number(dataset.stopsUpTo)) : undefined;
  for (const stop of stops) stop.classList.toggle('warning', stop === longest);
}

/** `one` and `other` are the server's words for one unit and for any other number, which goes in place of the `#`. */
function amountAt(share: number, { size, most, money, one = '', other = '' }: DOMStringMap): string {
  const units = allowanceOf({ size: Number(size), ceiling: Number(most) }, share);
  const figure = money === undefined ? units.toLocaleString(locale) : formatDollars(units);
  return units === 1 ? one : other.replace('#', () => figure);
}
