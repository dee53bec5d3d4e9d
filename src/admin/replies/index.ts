import * as z from 'zod';

export { adjustmentsReply, auditLogReply, cancelTopUpReply, topUpReply } from './adjustments.ts';
export * from './decisions.ts';
export * from './keys.ts';
export * from './reports.ts';
export * from './usage.ts';

export const doneReply = z.object({});

export const problemReply = z.object({
  status: z.int(),
  title: z.string(),
  detail: z.string(),
  code: z.string(),
  error: z.object({ message: z.string() }),
});
