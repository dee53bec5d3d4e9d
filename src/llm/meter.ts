import { memoize } from '../common/memoize.ts';
import { type MeteredCall, readCall } from './call.ts';
import { endpointOf } from './endpoints.ts';
import { BadRequest, type Fault } from './fault.ts';
import { PriceList, type Prices } from './prices.ts';
import { fixedReader } from './usage-reader.ts';

interface MeterOptions {
  readonly prices?: Prices | undefined;
  /** Whether any limit counts money. If so, a model with no price is refused. If not, amounts are in tokens alone. */
  readonly countsMoney: boolean;
}

export interface Meter {
  /** Whether the provider bills nothing for a POST to this path. Such a call costs no tokens, and needs no `read`. */
  isFree(path: string): boolean;
  /**
   * Reads a POST. `path` is the one that the provider will get, with its query. `body` is not compressed. `origin`,
   * such as `https://api.groq.com`, tells whose prices apply. If the origin is not known, the model's name tells.
   */
  read(path: string, body: Buffer, origin?: string): MeteredCall | { readonly fault: Fault };
}

const UNKNOWN_ENDPOINT =
  'Calls to this path cannot be metered. The meter reads chat completions, completions, responses, embeddings, messages, ' +
  'generateContent and embedContent. To allow another path, the operator can give it a route with a fixed cost.';

/** Loads the table of prices, which is large, so call it only if some route is metered. */
export async function createMeter({ prices = {}, countsMoney }: MeterOptions): Promise<Meter> {
  const { tableAt } = await import('./price-table.ts');
  const listAt = memoize((url) => new PriceList(prices, tableAt(url)));
  const nothing = { tokens: 0, ...(countsMoney && { microusd: 0 }) };
  return {
    isFree: (path) => endpointOf(path) === 'free',
    read(path, body, origin = '') {
      const endpoint = endpointOf(path);
      if (endpoint === 'free') return { body, cost: nothing, upTo: nothing, response: () => fixedReader(nothing) };
      try {
        if (!endpoint) throw new BadRequest('cannot-meter', UNKNOWN_ENDPOINT);
        return readCall(endpoint, body, listAt(origin + path), countsMoney);
      } catch (error) {
        if (error instanceof BadRequest) return { fault: error.fault };
        throw error;
      }
    },
  };
}
