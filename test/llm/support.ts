import { createMeter } from '../../src/llm/meter.ts';
import { pricesSchema } from '../../src/llm/prices.ts';

/** At these prices, a token costs as many millionths as a million cost dollars. */
export const PRICES = {
  house: { input: '$2', cachedInput: '$1', cacheWrite: '$3', cacheWrite1h: '$4', output: '$10' },
  cheap: { input: '$0.01', output: '$0.01' },
};

export const meter = await createMeter({ prices: pricesSchema.parse(PRICES), countsMoney: true });

export const CHAT = '/v1/chat/completions';
export const RESPONSES = '/v1/responses';
export const MESSAGES = '/v1/messages';
export const GEMINI = '/v1beta/models/house:streamGenerateContent';
export const SSE = 'text/event-stream; charset=utf-8';
export const JSON_TYPE = 'application/json';

const bytesOf = (body) => Buffer.from(typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body));

export function call(path, body = { model: 'house' }, using = meter) {
  const result = using.read(path, bytesOf(body));
  if ('fault' in result) throw new Error(result.fault.message);
  return result;
}

/** The meter, as it reads the calls to one provider. */
export const at = (origin, using = meter) => ({ read: (path, body) => using.read(path, body, origin) });

export const faultOf = (path, body, using = meter) => using.read(path, bytesOf(body)).fault;

export const sse = (events, end = '\n') =>
  events.map((event) => `data: ${typeof event === 'string' ? event : JSON.stringify(event)}${end}${end}`).join('');

/** Plays a response to a call, in pieces of the given sizes, over and over. */
export function answer(metered, body, { type = JSON_TYPE, status = 200, sizes = [Infinity] } = {}) {
  const reader = metered.response(status, type);
  const bytes = bytesOf(body);
  const shown = [];
  for (let at = 0, piece = 0; at < bytes.length; piece++) {
    const end = Math.min(bytes.length, at + sizes[piece % sizes.length]);
    shown.push(reader.write(bytes.subarray(at, end)));
    at = end;
  }
  shown.push(reader.end());
  return { cost: reader.cost(), shown: Buffer.concat(shown).toString() };
}
