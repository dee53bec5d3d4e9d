import { html } from 'hono/html';
import { KINDS } from '../place.ts';
import { poolsPanel } from './limits.ts';
import { loopsPanel } from './loops.ts';
import { heading, rangeChoices } from './parts.ts';
import { topPanel } from './rankings.ts';
import { trafficPanel } from './traffic.ts';
import type { Content, View } from './view.ts';

export function overviewPage(view: View): Content {
  const kinds = KINDS.filter((kind) => kind !== 'tenant' || view.access.tenant === undefined);
  return {
    title: 'Overview',
    heading: heading('Overview'),
    tools: html`${rangeChoices(view)}`,
    panels: [loopsPanel(view), trafficPanel(view), ...kinds.map((kind) => topPanel(view, kind)), poolsPanel(view)],
  };
}
