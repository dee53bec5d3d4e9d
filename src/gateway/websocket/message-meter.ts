import { isFree } from '../../http/costs.ts';
import type { Pass } from '../../http/guard.ts';
import type { Decision } from '../../model/decision.ts';
import type { ChargeOptions, Quotas } from '../../quotas/quotas.ts';
import { CLOSE, CONTINUATION, type Frame } from './frames.ts';

/** Charges a frame from the client, if it counts. */
export type MessageMeter = (frame: Frame) => Promise<Decision> | undefined;

const OVERHEAD: ChargeOptions = { cost: 0, overhead: 1 };

/** Frames that begin no message are free up to these numbers on each socket. Past them, each counts as overhead. */
const FREE_PER_MINUTE = { control: 120, smallFragment: 2000 };

/** A larger fragment is mostly payload, so it costs no more than the same bytes in one frame. */
const SMALL_FRAGMENT_BYTES = 1024;

/**
 * The meter for one WebSocket, which keeps its `messageCost` through reloads. A message counts once, whatever its size.
 * There is no meter for the person, for an uncounted handshake, or at a `messageCost` of 0.
 */
export function messageMeter(
  quotas: Pick<Quotas, 'charge'>,
  { caller, messageCost }: Pick<Pass, 'caller' | 'messageCost'>,
  now: () => number = () => performance.now(),
): MessageMeter | undefined {
  if (caller === undefined || caller.person || (messageCost !== undefined && isFree(messageCost))) return undefined;
  const price = messageCost === undefined ? OVERHEAD : { cost: messageCost };
  let free = { ...FREE_PER_MINUTE };
  let minuteEnd = 0;
  let isInMessage = false;

  const chargeExcess = (kind: keyof typeof free): Promise<Decision> | undefined => {
    if (now() >= minuteEnd) [free, minuteEnd] = [{ ...FREE_PER_MINUTE }, now() + 60_000];
    return free[kind]-- > 0 ? undefined : quotas.charge(caller, OVERHEAD);
  };

  return ({ opcode, isFinal, payloadBytes }) => {
    if (opcode >= CLOSE) return chargeExcess('control');
    const beginsMessage = opcode !== CONTINUATION || !isInMessage;
    isInMessage = !isFinal;
    if (beginsMessage) return quotas.charge(caller, price);
    return isFinal || payloadBytes >= SMALL_FRAGMENT_BYTES ? undefined : chargeExcess('smallFragment');
  };
}
