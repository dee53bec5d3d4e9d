import * as z from 'zod';
import { isFree, reportsFaults, unitFaults } from '../http/costs.ts';
import type { Priced } from '../http/unit-rule.ts';
import { amountOf, amountsOf, type Cost, costSchema, reportsSchema, type WrittenCost } from '../policy/cost.ts';
import { type Fault, section } from '../policy/faults.ts';
import { taskLimitsSchema } from './open-calls.ts';

const MIB = 1024 * 1024;
const PATH_RULE = 'must be a plain path that begins with a slash, such as /mcp';
const SIZE_RULE = 'must be a size from 1 KiB to 256 MiB, such as 4 MiB, or a number of bytes';
const SCOPE_RULE = 'must be one OAuth scope, with no space, quote or backslash';

export interface ToolPrice {
  readonly cost: WrittenCost;
  /** The units that it may report beyond those of `cost`. Default: those that no route or tool names. */
  readonly reports?: readonly string[] | undefined;
}

/** A Map, since a tool may have any name, `constructor` and `__proto__` among them. */
const toolsSchema = z.preprocess(
  (tools: Readonly<Record<string, ToolPrice>>) =>
    z.util.isPlainObject(tools) ? new Map(Object.entries(tools)) : tools,
  z.map(z.string(), section({ cost: costSchema, reports: reportsSchema.optional() }), {
    error: 'must be a mapping from tool names to costs, such as { deep_search: { cost: 10 } }',
  }),
);

const sizeSchema = z.union([z.number(), z.string()], { error: SIZE_RULE }).transform((written, context): number => {
  const [, amount, unit = 'b'] = /^([\d.]+)\s*(b|ki?b|mi?b)?$/.exec(`${written}`.trim().toLowerCase()) ?? [];
  const bytes = Math.floor(Number(amount) * ({ kb: 1e3, kib: 1024, mb: 1e6, mib: MIB }[unit] ?? 1));
  if (!(bytes >= 1024 && bytes <= 256 * MIB)) context.addIssue(SIZE_RULE);
  return bytes;
});

/** The keys that the gateway's `mcp` section and `guardMcp` have in common. */
export const pricingShape = {
  tools: toolsSchema.prefault({}),
  cost: costSchema.default(1),
  refusal: z.enum(['error', 'tool-result'], { error: 'must be error or tool-result' }).default('error'),
  tasks: taskLimitsSchema,
};

export const mcpSchema = section({
  path: z
    .string({ error: PATH_RULE })
    .regex(/^(?=\/)(\/(?!\.\.?(\/|$))[\w.~-]+)*\/?$/, PATH_RULE)
    .default('/mcp'),
  ...pricingShape,
  maxBody: sizeSchema.prefault('4 MiB'),
  scopes: z
    .array(z.string({ error: SCOPE_RULE }).regex(/^[!#-[\]-~]+$/, SCOPE_RULE), {
      error: 'must be a list of OAuth scopes, such as [notes:read]',
    })
    .default([]),
});

export type McpConfig = z.output<typeof mcpSchema>;
export type Prices = Pick<McpConfig, 'tools' | 'cost'>;
export type RefusalMode = McpConfig['refusal'];

/** What every paid call costs at least, in the units that all of them name. */
export function leastPaidCost(prices: Prices): Cost {
  const paid = paidPrices(prices).map(({ cost }) => cost);
  const inAll = (unit: string): boolean => paid.every((each) => amountOf(each, unit) !== undefined);
  const least = (unit: string): number => Math.min(...paid.map((each) => amountOf(each, unit) as number));
  if (paid[0] === undefined) return 0;
  return Object.fromEntries(
    Object.keys(amountsOf(paid[0]))
      .filter(inAll)
      .map((unit) => [unit, least(unit)]),
  );
}

/** The prices of paid calls: the listed tools', and that of all the rest. */
export function paidPrices({ tools, cost }: Prices): (Priced & { readonly cost: Cost })[] {
  return [{ cost }, ...tools.values()].filter((price) => !isFree(price.cost));
}

/** The faults that prices have only beside a policy, given the units that it counts. Their paths begin with `at`. */
export function priceFaults({ tools, cost }: Prices, units: ReadonlySet<string>, at: readonly string[] = []): Fault[] {
  const ofTools = [...tools].flatMap(([name, tool]) => [
    ...unitFaults(tool.cost, units, [...at, 'tools', name, 'cost']),
    ...reportsFaults(tool.reports, units, [...at, 'tools', name]),
  ]);
  return [...ofTools, ...unitFaults(cost, units, [...at, 'cost'])];
}
