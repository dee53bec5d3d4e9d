import { adjustmentsPage } from './adjustments.ts';
import { auditPage } from './audit.ts';
import { detailPage } from './detail.ts';
import { exportPage } from './export.ts';
import { actionForm } from './forms.ts';
import { overviewPage } from './overview.ts';
import { listPage, searchPage } from './rankings.ts';
import { shadowPage } from './shadow.ts';
import type { Content, View } from './view.ts';

const PAGES = {
  overview: overviewPage,
  list: listPage,
  search: searchPage,
  user: (view: View) => detailPage(view, 'user'),
  agent: (view: View) => detailPage(view, 'agent'),
  operator: (view: View) => detailPage(view, 'operator'),
  tenant: (view: View) => detailPage(view, 'tenant'),
  'in-force': adjustmentsPage,
  audit: auditPage,
  shadow: shadowPage,
  export: exportPage,
};

/** The page that the view's place names, under the form of its intent. The panels load side by side. */
export async function contentOf(view: View): Promise<Content> {
  const content = await PAGES[view.place.view ?? 'overview'](view);
  return { ...content, form: view.intent && actionForm(view, view.intent) };
}
