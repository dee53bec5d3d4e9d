import type { Dispatcher } from 'undici';
import { type Answer, problem } from '../../http/message.ts';
import { Exchange } from './exchange.ts';
import type { UpstreamHeaders } from './response-headers.ts';

export class KeyRefused extends Error {
  readonly answer: Answer;

  constructor(status: number) {
    super(`it answered ${status} to the key in upstreamHeaders`);
    const detail = `The provider answered ${status} to this gateway's own key. Your credentials are not the cause: tell the operator.`;
    this.answer = problem(502, detail, { 'x-should-retry': 'false' });
  }
}

/** Fails in place of relaying a 401 or 403. Providers quote the key in those, and a client would blame its own. */
export class ThirdPartyExchange extends Exchange {
  override onResponseStart(controller: Dispatcher.DispatchController, status: number, headers: UpstreamHeaders): void {
    if (status === 401 || status === 403) controller.abort(new KeyRefused(status));
    else super.onResponseStart(controller, status, headers);
  }
}
