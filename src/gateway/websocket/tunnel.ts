import { type Duplex, pipeline } from 'node:stream';
import { discard } from '../../http/discard.ts';
import { wholeSeconds } from '../../http/fields.ts';
import { retryAdvice } from '../../http/refusal-detail.ts';
import type { Refused } from '../../model/decision.ts';
import { CLOSE, closeFrame, FrameGate } from './frames.ts';
import type { MessageMeter } from './message-meter.ts';

const POLICY_VIOLATION = 1008;
const TRY_AGAIN_LATER = 1013;

/** After a refusal, the upstream has this long to send what it has for the client. */
const CLOSING_MS = 1000;

/** What a refused client still sends is dropped at one chunk in this time. */
const DISCARD_STEP_MS = 10;

/** Completes a WebSocket handshake that the upstream accepted, then copies bytes both ways until either side leaves. */
export function openTunnel(client: Duplex, upstream: Duplex, fields: readonly string[], meter?: MessageMeter): void {
  let head = 'HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n';
  for (let index = 0; index < fields.length; index += 2) head += `${fields[index]}: ${fields[index + 1]}\r\n`;
  client.write(`${head}\r\n`, 'latin1');
  if (meter) copyMetered(client, upstream, meter);
  else {
    // On an error, pipeline destroys both sockets, which is all there is to do.
    pipeline(client, upstream, () => {});
    pipeline(upstream, client, () => client.destroy());
  }
}

/**
 * The first frame that is refused closes the WebSocket, since to drop it in silence would break the application's
 * protocol. The upstream is told first, so that its replies to earlier messages still reach the client.
 */
function copyMetered(client: Duplex, upstream: Duplex, meter: MessageMeter): void {
  // Two pipelines and a refusal add more listeners than Node allows without a warning.
  client.setMaxListeners(20);
  let isClosing = false;
  const inbound = new FrameGate(
    (frame) => meter(frame)?.then((decision) => decision.allowed || refuse(decision)) ?? true,
  );
  // The upstream's reply to the close need not repeat the reason, so the gateway's own takes its place.
  const outbound = new FrameGate(({ opcode }) => !(isClosing && opcode === CLOSE));
  pipeline(client, inbound, upstream, () => {});
  pipeline(upstream, outbound, client, () => isClosing || client.destroy());

  function refuse(refused: Refused): false {
    const code = refused.reason === 'unavailable' || refused.scope === 'service' ? TRY_AGAIN_LATER : POLICY_VIOLATION;
    isClosing = true;
    inbound.lastFrame = closeFrame(code, closeReason(refused), 'server');
    outbound.lastFrame = closeFrame(code, closeReason(refused), 'client');
    setTimeout(() => outbound.stop(), CLOSING_MS).unref();
    client.once('close', () => upstream.destroy());
    discard(client.unpipe(inbound), client, () => DISCARD_STEP_MS);
    return false;
  }
}

/** A close frame has no room for the usual detail. */
function closeReason({ reason, retryAfterMs }: Refused): string {
  if (retryAfterMs === undefined) return `The quota refused a message: ${reason}.`;
  return `Too many messages.${retryAdvice(wholeSeconds(retryAfterMs))}`;
}
