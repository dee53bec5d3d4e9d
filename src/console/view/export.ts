import { html } from 'hono/html';
import { KINDS } from '../place.ts';
import { isoDate, KIND_NAMES } from '../words.ts';
import { formFault, hidden, input, select } from './fields.ts';
import { heading, panel } from './parts.ts';
import type { Content, View } from './view.ts';

const ROWS = [...KINDS.map((kind) => [kind, KIND_NAMES[kind][0]] as const), ['grant', 'Agent of each user'] as const];

export function exportPage(view: View): Content {
  const today = isoDate(view.now);
  const attributes = html`type="date" required`;
  const form = html`<form class="body">${hidden({ view: 'export' })}
    <p>Each row has allowed calls, refused calls and use in every unit. Days are in UTC. In CSV, money is in dollars.
      Use that has no such id is in the row “(none)”.</p>
    <div class="fields">
      ${select(view, { name: 'by', label: 'One row for each', value: view.place.by }, ROWS)}
      ${input(view, { name: 'from', label: 'First day', value: `${today.slice(0, 8)}01`, attributes })}
      ${input(view, { name: 'to', label: 'Last day', value: today, attributes })}
    </div>${formFault(view)}
    <div class="buttons">
      <button class="primary" name="format" value="csv">Download CSV</button>
      <button name="format" value="json">Download JSON</button>
    </div>
  </form>`;
  return {
    title: 'Export',
    heading: heading('Export', 'Use as a file, for a spreadsheet or a billing job'),
    panels: [panel({ id: 'export', title: 'Download use' }, () => form)],
  };
}
