import * as z from 'zod';
import { time } from './parts.ts';

const grant = { user: z.string(), tenant: z.string().optional(), agent: z.string() };
const key = z.object({ id: z.string(), ...grant, at: time, until: time.optional() });

export const newKeyReply = key.extend({
  secret: z.string().describe('What the agent sends. It is not stored, so it cannot be shown again.'),
});
export const keysReply = z.object({ keys: z.array(key) });
export const deleteKeyReply = z.object({ deleted: z.boolean().describe('False if there was no such key.') });
export const callerOfKeyReply = z
  .object({ id: z.string(), caller: z.object({ ...grant, operator: z.null() }) })
  .partial()
  .describe('The id of the key, and its caller as /v1/charge takes it. Both are absent if it is no key.');
