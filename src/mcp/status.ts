import { QuotaError } from '../common/errors.ts';
import { wholeSeconds } from '../http/fields.ts';
import type { Reading } from '../model/decision.ts';
import { figureOf, unitLabel } from '../policy/money.ts';
import type { Policy } from '../policy/policy.ts';
import type { Price } from './price.ts';
import { running } from './running.ts';
import type { SdkServer } from './sdk.ts';

interface ToolRegistry {
  registerTool(name: string, config: object, run: () => object): unknown;
}

interface Figures {
  readonly name: string;
  readonly unit: string;
  readonly allowance: number;
  readonly spent: number;
  readonly remaining: number;
  readonly resetSeconds: number;
}

const TOOL = {
  description: 'Tells you how much of your quota on this server is left. Calling it spends none.',
  annotations: { readOnlyHint: true, openWorldHint: false },
};

/** Nothing in every unit, so that the decision has a reading of every limit. */
export function statusPrice({ units }: Policy): Price {
  return { cost: Object.fromEntries([...units].map((unit) => [unit, 0])), overhead: 1, slots: 0 };
}

export function addStatusTool(server: SdkServer, name: string): void {
  if (!('registerTool' in server)) {
    throw new QuotaError(
      'invalid-options',
      'options.statusTool: needs an McpServer, since a Server lists its own tools',
    );
  }
  (server as ToolRegistry).registerTool(name, TOOL, () => {
    const limits = (running.getStore()?.limits ?? []).map(ownFigures);
    const text = JSON.stringify({ limits: limits.map(withDollars) });
    return { content: [{ type: 'text', text }], structuredContent: { limits } };
  });
}

/** A reading's `used` is left out, since it tells of the user's other agents. */
function ownFigures({ limit, allowance, held, remaining, resetMs }: Reading): Figures {
  return { name: limit.name, unit: limit.unit, allowance, spent: held, remaining, resetSeconds: wholeSeconds(resetMs) };
}

/** The text is for a model, which could take millionths for dollars. */
function withDollars(figures: Figures): object {
  const { unit, allowance, spent, remaining } = figures;
  return {
    ...figures,
    unit: unitLabel(unit),
    allowance: figureOf(allowance, unit),
    spent: figureOf(spent, unit),
    remaining: figureOf(remaining, unit),
  };
}
