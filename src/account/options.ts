import * as z from 'zod';
import { QuotaError } from '../common/errors.ts';
import { PLACEHOLDER } from '../pages/formats.ts';
import { type PageOptions, pageOptionsShape, textSchema } from '../pages/options.ts';
import type { Awaitable, Page } from '../pages/page.ts';
import type { Caller, Grant, User } from '../policy/caller.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { functionSchema } from '../policy/options.ts';
import { flagSchema, idSchema } from '../policy/values.ts';
import { TEXTS, type TextName } from './texts.ts';

export type AccountPage = Page;

export interface AccountPageOptions extends PageOptions, PageInput {
  /** Who is signed in, by the ids that calls are charged to. A caller with `agent`, `machine` or `address` gets 403. */
  readonly user: (request: Request) => Awaitable<User | Caller | null | undefined>;
  /** Names an agent that `agents` does not list. The name is cached for a minute, and an error is ignored. */
  readonly describeAgent?: ((grant: Grant) => Awaitable<string | null | undefined>) | undefined;
  /** Offers "Connect an agent", where users make keys. Set it only if the service accepts keys. */
  readonly keys?: boolean | undefined;
  /** Confirms that it is acceptable for a restart to lose what users set. */
  readonly allowVolatileSettings?: boolean | undefined;
}

const COLOR_RULE = "must be a colour of six hex digits, in quotes, such as '#4f46e5'";
const LOCALE_RULE = 'must be a language tag, such as en or de-CH';

const colorSchema = z
  .string({ error: COLOR_RULE })
  .regex(/^#[\da-f]{6}$/i, COLOR_RULE)
  .optional();
const colorsSchema = section({ accent: colorSchema, background: colorSchema, surface: colorSchema, text: colorSchema });

function isLocale(tag: string): boolean {
  try {
    return Intl.NumberFormat.supportedLocalesOf(tag).length > 0;
  } catch {
    return false;
  }
}

function replacementOf(original: string): z.ZodOptional<z.ZodString> {
  const known: string[] = original.match(PLACEHOLDER) ?? [];
  const rule = known.length > 0 ? `may use only these placeholders: ${known.join(', ')}` : 'takes no placeholders';
  return textSchema.refine((text) => (text.match(PLACEHOLDER) ?? []).every((p) => known.includes(p)), rule).optional();
}

const replacements = Object.fromEntries(Object.entries(TEXTS).map(([name, text]) => [name, replacementOf(text)]));

/** The page's options that a config file can hold. The schema's output is valid as its input. */
export const pageSchema = section({
  agents: z.record(idSchema, textSchema, { error: "must be a mapping from each agent's id to its name" }).optional(),
  brand: section({
    name: textSchema.optional(),
    locale: z.string({ error: LOCALE_RULE }).refine(isLocale, LOCALE_RULE).optional(),
    light: colorsSchema.optional(),
    dark: colorsSchema.optional(),
  }).optional(),
  texts: section(replacements as Record<TextName, z.ZodOptional<z.ZodString>>).optional(),
});

export type PageInput = z.input<typeof pageSchema>;

const optionsSchema = section({
  ...pageSchema.shape,
  ...pageOptionsShape,
  user: functionSchema(),
  describeAgent: functionSchema().optional(),
  keys: flagSchema.optional(),
  allowVolatileSettings: flagSchema.optional(),
});

/** The same options, with `basePath` and `origin` spelled as requests spell them. */
export function checkAccountOptions(options: AccountPageOptions): AccountPageOptions {
  const { basePath, origin } = parseOrThrow(optionsSchema, options, 'accountPage', 'invalid-options');
  if (!options.quotas.durable && !options.allowVolatileSettings) {
    throw new QuotaError(
      'settings-required',
      'a restart would lose the shares and pauses that users set on the account page; pass `settings: await ' +
        'sqlSettings(…)` to createQuotas, or `allowVolatileSettings: true` to accountPage if that is meant',
    );
  }
  return { ...options, basePath, origin };
}
