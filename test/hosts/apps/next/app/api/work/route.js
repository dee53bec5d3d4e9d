import { withQuotas } from 'grantquota/fetch';
import { lazyHandler } from 'grantquota/next';
import { caller, handle } from '../../../../app.js';
import { getQuotas } from '../../../lib/quotas.js';

export const GET = lazyHandler(async () =>
  withQuotas({ quotas: await getQuotas(), caller, cost: { tokens: 100 }, waitMs: 0 }, handle),
);
