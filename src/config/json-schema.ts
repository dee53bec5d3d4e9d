import * as z from 'zod';
import { configSchema, DEFAULT_LISTEN } from '../gateway/config.ts';
import { policySchema } from '../policy/schema.ts';

type JsonSchema = z.core.JSONSchema.BaseSchema;

const REFERENCE: JsonSchema = {
  description: `A value from the environment, written as \${NAME}. Editors need it in quotes inside { } or [ ].`,
  type: 'string',
  pattern: '(^|[^$])\\$\\{[A-Za-z_]\\w*\\}',
};

/** What people write in place of a section, as in `account: off` or a bare `mcp:`. */
const SHORTHANDS = [null, true, false, 'on', 'off', 'embedded', 'unlimited'];

/**
 * The config file as a JSON Schema, for editors. It is draft 7, which all of them read. It knows keys, types and
 * choices; the spelling of durations and URLs, and rules that span keys, are left to `grantquota check`.
 */
export function configJsonSchema(): JsonSchema {
  const config = convert(configSchema);
  Object.assign(config.properties?.listen ?? {}, { default: DEFAULT_LISTEN });
  return {
    $schema: 'http://json-schema.org/draft-07/schema#',
    title: 'grantquota config',
    ...withReferences(config),
    definitions: { reference: REFERENCE },
  };
}

function convert(schema: z.core.$ZodType): JsonSchema {
  const { $schema, ...converted } = z.toJSONSchema(schema, {
    target: 'draft-7',
    io: 'input',
    unrepresentable: ({ zodSchema, path }) => {
      if (zodSchema instanceof z.ZodMap) return { type: 'object', additionalProperties: convert(zodSchema.valueType) };
      // The values that the config keeps as written are the policy, and strings such as durations.
      return path.at(-1) === 'policy' ? convert(policySchema) : { type: 'string' };
    },
    override: ({ zodSchema, jsonSchema }) => {
      // A pattern has no flags, so it would refuse the capitals that the loader takes.
      if (zodSchema._zod.def.checks?.some(ignoresCase)) delete jsonSchema.pattern;
      if (zodSchema instanceof z.ZodPipe && zodSchema.in instanceof z.ZodTransform)
        addShorthands(zodSchema, jsonSchema);
    },
  });
  return converted;
}

function ignoresCase({ _zod: { def } }: z.core.$ZodCheck<never>): boolean {
  return 'pattern' in def && def.pattern instanceof RegExp && def.pattern.ignoreCase;
}

/**
 * Adds the `SHORTHANDS` that a preprocessor accepts to `schema`, in place. Zod describes only a preprocessor's output,
 * so each shorthand is tried.
 */
function addShorthands(preprocessor: z.ZodPipe, schema: JsonSchema): void {
  const takes = (written: unknown): boolean => preprocessor.safeParse(written).success;
  const anyOf = (schema.anyOf ?? [{ ...schema }]).filter(({ type }) => type !== 'null');
  if (SHORTHANDS.some(takes)) anyOf.push({ enum: SHORTHANDS.filter(takes) });
  if (takes('redis://127.0.0.1')) anyOf.push({ type: 'string', pattern: '://' });
  for (const key of Object.keys(schema)) delete schema[key];
  schema.anyOf = anyOf;
}

/** A reference can stand for any single value, but never for a key, a list or a mapping. */
function withReferences(schema: JsonSchema): JsonSchema {
  const { properties, additionalProperties, items, anyOf, oneOf, type } = schema;
  if (schema.enum || [type].flat().some((name) => ['string', 'number', 'integer', 'boolean'].includes(name ?? ''))) {
    const { default: fallback, ...value } = schema;
    return {
      ...(fallback !== undefined && { default: fallback }),
      anyOf: [value, { $ref: '#/definitions/reference' }],
    };
  }
  const inside = (part: JsonSchema | boolean): JsonSchema | boolean =>
    typeof part === 'boolean' ? part : withReferences(part);
  const { oneOf: _, ...result } = schema;
  if (properties) result.properties = Object.fromEntries(Object.entries(properties).map(([k, v]) => [k, inside(v)]));
  if (additionalProperties) result.additionalProperties = inside(additionalProperties);
  if (items) result.items = Array.isArray(items) ? items.map(inside) : inside(items);
  // One reference may fit several alternatives, so "exactly one" cannot stay.
  if (anyOf ?? oneOf) result.anyOf = (anyOf ?? oneOf)?.map(withReferences);
  return result;
}
