import * as z from 'zod';
import { section } from '../../policy/faults.ts';

const EVENT_TYPES = ['threshold', 'loop', 'approval'] as const;
export type EventType = (typeof EVENT_TYPES)[number];

export interface WebhookOptions {
  /** Where each event is posted. */
  readonly url: string;
  /** `whsec_`, and then 24 to 64 random bytes in base64. Each secret in a list signs every delivery, even retries. */
  readonly secret: string | readonly string[];
  /** The events to send. Default: all. */
  readonly events?: readonly EventType[] | undefined;
}

const URL_RULE = 'must be an https:// or http:// URL with no user or password, such as https://app.example.com/hooks';
const SECRET_RULE = 'must be whsec_ and then 24 to 64 bytes in base64, as from `echo whsec_$(openssl rand -base64 32)`';
const EVENTS_RULE = `must be a list of one or more of ${EVENT_TYPES.join(', ')}`;

function isCallable(text: string): boolean {
  if (!/^https?:\/\/\S+$/i.test(text) || !URL.canParse(text)) return false;
  const { username, password } = new URL(text);
  return username === '' && password === '';
}

const base64Of = (secret: string): string => secret.replace(/^whsec_/, '');

/** The bytes that sign a delivery. */
export function signingKeyOf(secret: string): Buffer {
  return Buffer.from(base64Of(secret), 'base64');
}

/** Node skips what is not base64, where a receiver's library would fail or read other bytes. */
function isSecret(secret: string): boolean {
  const key = signingKeyOf(secret);
  return key.length >= 24 && key.length <= 64 && key.toString('base64') === base64Of(secret);
}

const secretSchema = z.string({ error: SECRET_RULE }).trim().refine(isSecret, SECRET_RULE);

const webhookSchema = section({
  url: z
    .string({ error: URL_RULE })
    .trim()
    .refine(isCallable, URL_RULE)
    .transform((text) => new URL(text).href),
  secret: z.union([secretSchema, z.array(secretSchema).min(1, 'must have at least one secret')], {
    error: SECRET_RULE,
  }),
  events: z
    .array(z.enum(EVENT_TYPES, { error: `must be one of ${EVENT_TYPES.join(', ')}` }), { error: EVENTS_RULE })
    .min(1, EVENTS_RULE)
    .optional(),
});

export const webhooksSchema = z
  .array(webhookSchema, { error: 'must be a list of webhooks, each with a url and a secret' })
  .superRefine((webhooks, context) => {
    for (const [index, { url }] of webhooks.entries()) {
      if (webhooks.findIndex((other) => other.url === url) === index) continue;
      context.addIssue({ code: 'custom', path: [index, 'url'], message: 'is listed twice; give each URL once' });
    }
  });
