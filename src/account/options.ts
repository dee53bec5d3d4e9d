import { z } from 'zod';
import { QuotaError } from '../common/errors.ts';
import type { Quotas } from '../engine/quotas.ts';
import { PLACEHOLDER } from '../pages/formats.ts';
import { type Awaitable, addressOptions, type Page } from '../pages/page.ts';
import type { Caller, Grant, User } from '../policy/caller.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { functionSchema, quotasSchema } from '../policy/options.ts';
import { idSchema } from '../policy/values.ts';
import { TEXTS, type TextName } from './texts.ts';

export type AccountPage = Page;

export interface AccountPageOptions extends PageInput {
  readonly quotas: Quotas;
  /** Who is signed in, if anyone. A caller with an `agent`, `machine` or `address` is refused. */
  readonly user: (request: Request) => Awaitable<User | Caller | null | undefined>;
  /** The page's path, as the handler sees it. Without one, every path but the API's is the page. */
  readonly basePath?: string | undefined;
  /** The origin in users' address bars, where a proxy hides it. */
  readonly origin?: string | undefined;
  /** The answer, or the address to go to, for a visitor who is not signed in. Default: 401. */
  readonly signIn?: ((request: Request) => Awaitable<Response | URL | string>) | undefined;
  /** Where the sign-out button posts to. Without it there is no button. */
  readonly signOutUrl?: string | undefined;
  /** The application's name for an agent that `agents` does not list. */
  readonly describeAgent?: ((grant: Grant) => Awaitable<string | null | undefined>) | undefined;
  /** Confirms that it is acceptable for a restart to lose what users set. */
  readonly allowVolatileSettings?: boolean | undefined;
  /** The clock that `quotas` was given, if it was given one. */
  readonly now?: (() => number) | undefined;
}

const COLOR_RULE = "must be a colour of six hex digits, in quotes, such as '#4f46e5'";
const LOCALE_RULE = 'must be a language tag, such as en or de-CH';

const textSchema = z.string({ error: 'must be text' }).trim().min(1, 'must not be empty');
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
  quotas: quotasSchema<Quotas>(),
  user: functionSchema(),
  ...addressOptions,
  signIn: functionSchema().optional(),
  signOutUrl: textSchema.optional(),
  describeAgent: functionSchema().optional(),
  allowVolatileSettings: z.boolean({ error: 'must be true or false' }).optional(),
  now: functionSchema().optional(),
});

/** The same options, with `basePath` and `origin` spelled as requests spell them. */
export function checkOptions(options: AccountPageOptions): AccountPageOptions {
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
