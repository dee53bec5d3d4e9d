import * as z from 'zod';
import { exportReport } from '../history/reports/export.ts';
import type { Coverage, Report } from '../history/reports/types.ts';
import { operation, readCounters } from './operation.ts';
import * as replies from './replies/index.ts';
import * as requests from './requests.ts';

export const REPORT_OPERATIONS = {
  report: operation(
    'Rank agents, users, operators, tenants or grants by their use',
    requests.reportRequest,
    replies.reportReply,
    async (options, { quotas }) => replyWith(await quotas.report(options)),
  ),
  'report.csv': {
    ...operation(
      'The report as a file for a spreadsheet',
      requests.reportRequest,
      z.string(),
      async (options, { quotas }) => exportReport(await quotas.report(options), options.by, 'csv'),
    ),
    textType: 'text/csv; charset=utf-8',
  },
  timeline: operation(
    'Read use by the hour or day, oldest first',
    requests.timelineRequest,
    replies.timelineReply,
    async (filter, { quotas }) => replyWith(await quotas.timeline(filter)),
  ),
  demand: operation(
    'Read what users wanted of the limits in shadow mode',
    requests.demandRequest,
    replies.demandReply,
    (query, { quotas }) => quotas.demand(query),
  ),
  pools: operation(
    'Read how full the limits that span users are',
    requests.poolsRequest,
    replies.poolsReply,
    async (query, { quotas }) => ({ pools: await readCounters(quotas, () => quotas.pools(query)) }),
  ),
  loops: operation(
    'List the agents that are stuck in a loop now',
    requests.loopsRequest,
    replies.loopsReply,
    async (filter, { quotas }) => ({ loops: await quotas.loops(filter) }),
  ),
};

function replyWith<Row>(rows: Report<Row>): Coverage & { rows: Row[] } {
  return { ...rows.coverage, rows };
}
