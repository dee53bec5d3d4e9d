import { deflateRawSync, inflateRawSync } from 'node:zlib';
import * as z from 'zod';
import { type Answer, problem } from '../../http/message.ts';

export const ENVELOPE_FIELD = 'grantquota-refusal';

const answerSchema = z.object({
  status: z.int().min(400).max(599),
  headers: z.record(z.string(), z.string()),
  body: z.string(),
});

/** nginx's own 403s, such as from `deny`, are sent to be opened too, and have no envelope. */
const FORBIDDEN = problem(403, 'This request is not allowed.');

/**
 * nginx drops a check's body, and turns every refusal but 401 and 403 into a 500. So it gets a 403 with the true answer
 * in one header, which it hands back to be opened. No gateway keeps anything, and the call is judged once.
 */
export function envelop({ status, headers, body }: Answer): Answer {
  // Compressed, so that a refusal by many limits still fits in a header.
  const envelope = deflateRawSync(JSON.stringify({ status, headers, body })).toString('base64url');
  return { status: 403, headers: { [ENVELOPE_FIELD]: envelope }, body: '' };
}

export function openEnvelope(envelope = ''): Answer {
  try {
    const json = inflateRawSync(Buffer.from(envelope, 'base64url'), { maxOutputLength: 131_072 });
    return answerSchema.parse(JSON.parse(json.toString()));
  } catch {
    return FORBIDDEN;
  }
}
