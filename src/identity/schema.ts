import { z } from 'zod';
import { section } from '../policy/faults.ts';
import { idSchema } from '../policy/values.ts';

/** The text stays as written, since an issuer is compared letter by letter. */
function urlSchema(example: string): z.ZodString {
  const rule = `must be an http or https URL with no password in it, such as ${example}`;
  return z
    .string({ error: rule })
    .refine((text) => /^https?:\/\/[^\s/@]+(\/\S*)?$/.test(text) && URL.canParse(text), rule);
}

const AUDIENCE_RULE = 'must be the aud claim of access tokens for this API, such as https://api.example.com, or a list';
const audienceSchema = z.string().min(1, AUDIENCE_RULE);

export const authSchema = section({
  issuer: urlSchema('https://login.example.com/'),
  audience: z.union([audienceSchema, z.array(audienceSchema).min(1, AUDIENCE_RULE)], { error: AUDIENCE_RULE }),
  jwks: urlSchema('https://login.example.com/jwks.json').optional(),
  firstParty: z.array(idSchema, {
    error:
      'must list the OAuth clients through which users call in person, such as [web-app]; write [] if there are none',
  }),
});

export type Auth = z.output<typeof authSchema>;
