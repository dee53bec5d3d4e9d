import { poolsPanel } from './limits.ts';
import { loopsPanel } from './loops.ts';
import { heading, rangeChoices } from './parts.ts';
import { topPanel } from './rankings.ts';
import { trafficPanel } from './traffic.ts';
import { type Content, kindsFor, type View } from './view.ts';

export function overviewPage(view: View): Content {
  const kinds = kindsFor(view);
  return {
    title: 'Overview',
    heading: heading('Overview'),
    tools: rangeChoices(view),
    panels: [loopsPanel(view), trafficPanel(view), ...kinds.map((kind) => topPanel(view, kind)), poolsPanel(view)],
  };
}
