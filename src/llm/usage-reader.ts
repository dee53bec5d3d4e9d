import type { Amounts } from '../policy/cost.ts';
import { EventReader } from './event-reader.ts';
import { ObjectReader } from './object-reader.ts';
import type { ResponseUsage } from './response-usage.ts';

export interface UsageReader {
  /** Whether `write` may give other bytes than it got. If not, the client can be sent the provider's bytes as they came. */
  readonly alters: boolean;
  /** Takes the next bytes of the decompressed body, and gives the bytes for the client, which may be none. */
  write(chunk: Buffer): Buffer;
  /** Call when the body has ended or broken off. Gives the bytes that were still held back. */
  end(): Buffer;
  /** The bill for what has been written so far. */
  cost(): Amounts;
}

/**
 * This encoding has one character for each byte. JSON's structure reads the same, a chunk may end anywhere, and lengths
 * are in bytes.
 */
const BYTES = 'latin1';
const NOTHING = Buffer.alloc(0);

export function fixedReader(cost: Amounts): UsageReader {
  return { alters: false, write: (chunk) => chunk, end: () => NOTHING, cost: () => cost };
}

/** For a whole response, and for Gemini's stream in the form of a JSON list. */
export function jsonReader(responseUsage: ResponseUsage, cost: () => Amounts): UsageReader {
  const objects = new ObjectReader(
    (object, fullSize) => responseUsage.add(object, fullSize),
    (item) => responseUsage.addOutputItem(item),
  );
  return {
    alters: false,
    write(chunk) {
      objects.write(chunk.toString(BYTES));
      return chunk;
    },
    end() {
      responseUsage.addUnread(objects.reset());
      return NOTHING;
    },
    cost,
  };
}

export function eventStreamReader(responseUsage: ResponseUsage, cost: () => Amounts, hidesUsage: boolean): UsageReader {
  const events = new EventReader(
    (object, fullSize) => responseUsage.add(object, fullSize).isOnlyUsage === true,
    hidesUsage,
  );
  return {
    alters: hidesUsage,
    write(chunk) {
      const text = chunk.toString(BYTES);
      const shown = events.write(text);
      return !hidesUsage || shown === text ? chunk : Buffer.from(shown, BYTES);
    },
    end: () => Buffer.from(events.end(), BYTES),
    cost,
  };
}
