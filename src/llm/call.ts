import { MAX_UNITS } from '../model/limit.ts';
import type { Amounts } from '../policy/cost.ts';
import { type Asked, microusdOfAdmitted, requirePrices, tokensOf, type Used } from './bill.ts';
import type { Endpoint } from './endpoints.ts';
import { invalidBody } from './fault.ts';
import { exactCost, type Price, type PriceList, type Rates, rateOf, ratesFor, roundUpToMicrousd } from './prices.ts';
import { parseRequest } from './request-body.ts';
import { ResponseUsage } from './response-usage.ts';
import { INPUT_KINDS, type Kind, OUTPUT_KINDS } from './usage.ts';
import { eventStreamReader, fixedReader, jsonReader, type UsageReader } from './usage-reader.ts';

export interface MeteredCall {
  readonly model?: string;
  /** What to send to the provider: the client's own buffer, unless usage had to be asked for. */
  readonly body: Buffer;
  /** An estimate of the input. It is also the bill of a call that the client leaves before any response. */
  readonly cost: Amounts;
  /** The most that the call can cost. An amount is `Infinity` where nothing bounds it. */
  readonly upTo: Amounts;
  response(status: number, contentType: string | undefined): UsageReader;
}

const MAX_FALLBACKS = 16;

/** Throws `BadRequest` if the call must not be sent on. */
export function readCall(endpoint: Endpoint, body: Buffer, list: PriceList, countsMoney: boolean): MeteredCall {
  const { params, input } = parseRequest(body);
  const facts = endpoint.format.request(params);
  const { fallbacks = [], tier, maxOutput, answers = 1 } = facts;
  // Mistral refuses `stream_options`, and its streams report usage unasked.
  const askingForUsage = list.table.provider === 'mistral' ? undefined : facts.askingForUsage;
  // No closure here may refer to the request's text, which would keep it in memory until the response ends.
  const hidesUsage = askingForUsage !== undefined;
  if (fallbacks.length > MAX_FALLBACKS) {
    throw invalidBody(`The body names more than the limit of ${MAX_FALLBACKS} fallback models.`);
  }
  const model = endpoint.model ?? params.name('model') ?? fallbacks[0] ?? '';
  const tools = countsMoney && input.hasUnseen ? endpoint.format.tools?.(params) : undefined;
  const prices = countsMoney ? requirePrices(list, model, facts, tools) : undefined;
  let window = list.contextWindow(model) ?? Infinity;
  for (const fallback of fallbacks) {
    prices?.push(...requirePrices(list, fallback, facts, tools));
    window = Math.max(window, list.contextWindow(fallback) ?? Infinity);
  }
  const asked: Asked = { model, tier, hasFallbacks: fallbacks.length > 0, tools };

  const mostInput = input.hasUnseen ? Math.max(input.most, window) : input.most;
  const mostOutput = Math.min(maxOutput ?? window, window) * answers;

  function bill(used: Used): Amounts {
    const tokens = tokensOf(used);
    return countsMoney ? { tokens, microusd: microusdOfAdmitted(list, used, asked) } : { tokens };
  }

  return {
    model,
    body: askingForUsage ?? body,
    cost: bill({ usage: { input: input.estimate } }),
    upTo: upperBound(mostInput, mostOutput, prices),
    response(status, contentType = '') {
      if (status < 200 || status > 299) return fixedReader(bill({ usage: {} }));
      const responseUsage = new ResponseUsage(endpoint.format);
      const cost = () => bill(responseUsage.used(input.estimate, mostOutput));
      return /^\s*text\/event-stream\b/i.test(contentType)
        ? eventStreamReader(responseUsage, cost, hidesUsage)
        : jsonReader(responseUsage, cost);
    },
  };
}

/** Counts every token as the dearest kind that it could turn out to be. */
function upperBound(input: number, output: number, prices: readonly Price[] | undefined): Amounts {
  const tokens = orInfinity(input + output);
  if (!prices) return { tokens };
  let most = 0;
  for (const price of prices) {
    const [inputKind, outputKind] = dearestKinds(ratesFor(price, input));
    const usage: Partial<Record<Kind, number>> = {};
    // A count with no bound makes the cost unbounded too, unless its rate is $0.
    usage[inputKind] = Math.min(input, Number.MAX_VALUE);
    usage[outputKind] = Math.min(output, Number.MAX_VALUE);
    most = Math.max(most, roundUpToMicrousd(exactCost(usage, price)));
  }
  return { tokens, microusd: orInfinity(most) };
}

const dearestByRates = new WeakMap<Rates, readonly [input: Kind, output: Kind]>();

function dearestKinds(rates: Rates): readonly [input: Kind, output: Kind] {
  let kinds = dearestByRates.get(rates);
  if (!kinds) {
    const dearer = (a: Kind, b: Kind): Kind => (rateOf(rates, b) > rateOf(rates, a) ? b : a);
    kinds = [INPUT_KINDS.reduce<Kind>(dearer, 'input'), OUTPUT_KINDS.reduce<Kind>(dearer, 'output')];
    dearestByRates.set(rates, kinds);
  }
  return kinds;
}

function orInfinity(amount: number): number {
  return amount > MAX_UNITS ? Infinity : amount;
}
