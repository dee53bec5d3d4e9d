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
import { type Content, filterOf, kindsFor, type View } from './view.ts';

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

const FORM_ALONE: Content = { title: 'Check and send again', heading: heading('Check and send again'), panels: [] };

/**
 * The page that the view's place names, under the form of its intent. The panels load side by side. A form that was
 * posted and not accepted stands alone, since the browser stores that page. See `keptForBack`.
 */
export async function contentOf(view: View): Promise<Content> {
  const { intent, typed, place } = view;
  const isAlone = intent !== undefined && typed !== undefined;
  const content = isAlone ? FORM_ALONE : await PAGES[place.view ?? 'overview'](view);
  return { ...content, form: intent && actionForm(view, intent) };
}

function overviewPage(view: View): Content {
  const kinds = kindsFor(view);
  return {
    title: 'Overview',
    heading: heading('Overview'),
    tools: rangeChoices(view),
    span: filterOf(view),
    panels: [loopsPanel(view), trafficPanel(view), ...kinds.map((kind) => topPanel(view, kind)), poolsPanel(view)],
  };
}
