import type { Hold } from '../engine/hold.ts';
import type { Refused } from '../model/decision.ts';
import type { Caller } from '../policy/caller.ts';
import type { Price } from './charge.ts';
import type { Answer, GuardRequest } from './message.ts';
import type { Terms } from './routes.ts';
import { type Spelling, spell, spellingsOf } from './spellings.ts';

/** A path whose calls are priced by their bodies, as MCP's are. Credentials are required, and routes do not apply. */
export interface Endpoint<Request extends GuardRequest> {
  readonly path: string;
  /** Whether a request to another path is one of its calls all the same, since a server may ignore the path. */
  recognises(request: Request): boolean;
  /**
   * Called only for a known caller. Shadow mode sets `keep`: a body that cannot be priced must then stay fit to
   * forward.
   */
  read(request: Request, caller: Caller, keep: boolean): Promise<BodyPrice>;
  /** Adds to a 401 how to get credentials. */
  challenge(answer: Answer, request: Request): Answer;
}

/** Prices by their bodies the calls to routes that have `meter`. */
export interface RouteMeter<Request extends GuardRequest> {
  /** Whether this request to such a route is metered. If not, it is an ordinary call, as one that lists models is. */
  applies(request: Request): boolean;
  /** As `Endpoint.read`. The price includes the cost in `terms`. */
  read(request: Request, caller: Caller, keep: boolean, terms: Terms): Promise<BodyPrice>;
}

export type BodyPrice = PricedRequest | Unpriced | Unread;

/** A request that cannot be priced, such as one with malformed JSON. Shadow mode lets it through. */
export interface Unpriced {
  readonly kind: 'unpriced';
  readonly answer: Answer;
  /** With `keep`, the whole body as it was sent, if it can no longer be read from the request. */
  readonly taken?: Buffer;
}

/** A request that was refused before its body was read. Shadow mode does not let it through. */
interface Unread {
  readonly kind: 'unread';
  readonly answer: Answer;
}

/** A request that has been read and priced. */
export interface PricedRequest extends Price {
  readonly kind: 'priced';
  /** Called when it has passed or been refused, so that what was kept for reading it can be freed. */
  onDecided(passed: boolean): void;
  /** The bytes that were priced, with no content coding. */
  readonly body: Buffer | null;
  /** Whether its response is a stream that stays open for as long as the client likes. */
  readonly listens?: boolean;
  /** What the client calls itself. */
  readonly agentName?: string | undefined;
  /** Called before the request is charged. Gives the endpoint's own refusal, if any, but never in shadow mode. */
  open?(caller: Caller): Answer | undefined;
  /** Called once it is admitted. A free request has no hold. */
  accept(hold: Hold | undefined): void;
  refuse(refused: Refused, caller: Caller, nowMs: number): Answer;
}

/**
 * Tells whether some server might take a target for `path`; undefined if it could lead anywhere. A handler that is
 * mounted at a path also gets all that lies below it, so that counts too, except under the root.
 */
export function pathMatcher(path: string): (target: string) => boolean | undefined {
  const wanted = spell(path).folded;
  const matches = ({ folded }: Spelling): boolean =>
    wanted.length === 0 ? folded.length === 0 : wanted.every((segment, at) => segment === folded[at]);
  return (target) => spellingsOf(target)?.some(matches);
}
