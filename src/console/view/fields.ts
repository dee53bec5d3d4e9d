import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import type { View } from './view.ts';

/** What a form is shown with again after it was not accepted. */
export type FormState = Pick<View, 'failure' | 'typed'>;

export interface Field {
  readonly name: string;
  readonly label: string;
  readonly value?: string | undefined;
  readonly help?: string | undefined;
  /** Any further attributes of the input. */
  readonly attributes?: Html;
}

export function input({ failure, typed }: FormState, { name, label, value, help, attributes }: Field): Html {
  const isAtFault = failure?.field === name;
  return html`<div class="field"><label><span>${label}</span>
    <input name="${name}" value="${typed?.get(name) ?? value}" ${attributes ?? html`autocomplete="off"`}
      ${isAtFault && html`aria-invalid="true" aria-describedby="fault" autofocus`}></label>
    ${isAtFault ? fault(failure.message) : help && html`<p>${help}</p>`}</div>`;
}

/** The field that `parseEnd` reads. */
export function endInput(state: FormState, help: string, until?: number): Html {
  const value = until === undefined ? undefined : new Date(until).toISOString().slice(0, 16);
  return input(state, { name: 'until', label: 'Ends (UTC)', value, help, attributes: html`type="datetime-local"` });
}

export function select(
  { typed }: FormState,
  { name, label, value }: Field,
  options: readonly (readonly [value: string, text: string])[],
): Html {
  const chosen = typed?.get(name) ?? value;
  const items = options.map(
    ([value, text]) => html`<option value="${value}" ${value === chosen && 'selected'}>${text}</option>`,
  );
  return html`<div class="field"><label><span>${label}</span><select name="${name}">${items}</select></label></div>`;
}

export function hidden(fields: Readonly<Record<string, string | undefined>>): Html[] {
  return Object.entries(fields)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => html`<input type="hidden" name="${name}" value="${value}">`);
}

/** The failure, unless one field shows it. */
export function formFault({ failure }: FormState): Html | undefined {
  return failure && failure.field === undefined ? fault(failure.message) : undefined;
}

function fault(message: string): Html {
  return html`<p id="fault" class="fault" role="alert">${message}</p>`;
}
