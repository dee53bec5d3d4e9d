import { adjustmentsPage } from './adjustments.ts';
import { auditPage } from './audit.ts';
import { detailPage } from './detail.ts';
import { exportPage } from './export.ts';
import { actionForm } from './forms.ts';
import { poolsPage, poolsPanel } from './limits.ts';
import { loopsPage, loopsPanel } from './loops.ts';
import { heading, rangeChoices } from './parts.ts';
import { listPage, searchPage, topPanel } from './rankings.ts';
import { shadowPage } from './shadow.ts';
import { trafficPanel } from './traffic.ts';
import { type Content, kindsFor, type View } from './view.ts';

const PAGES = {
  overview: overviewPage,
  list: listPage,
  search: searchPage,
  user: (view: View) => detailPage(view, 'user'),
  agent: (view: View) => detailPage(view, 'agent'),
  operator: (view: View) => detailPage(view, 'operator'),
  tenant: (view: View) => detailPage(view, 'tenant'),
  'in-force': adjustmentsPage,
  loops: loopsPage,
  pools: poolsPage,
  audit: auditPage,
  shadow: shadowPage,
  export: exportPage,
};

/** The page that the view's place names, under the form of its intent. The panels load side by side. */
export async function contentOf(view: View): Promise<Content> {
  const content = await PAGES[view.place.view ?? 'overview'](view);
  return { ...content, form: view.intent && actionForm(view, view.intent) };
}

function overviewPage(view: View): Content {
  const kinds = kindsFor(view);
  return {
    title: 'Overview',
    heading: heading('Overview'),
    tools: rangeChoices(view),
    panels: [loopsPanel(view), trafficPanel(view), ...kinds.map((kind) => topPanel(view, kind)), poolsPanel(view)],
  };
}
