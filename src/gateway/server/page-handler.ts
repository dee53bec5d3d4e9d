import { RequestError } from '@hono/node-server';
import { problem } from '../../http/message.ts';
import { sendAnswer } from '../../http/node.ts';
import { nodeHandler } from '../../pages/node.ts';
import type { Page } from '../../pages/page.ts';
import type { Handler } from './listen.ts';

const MALFORMED = problem(400, 'The Host or the target is not valid.');

export type PageHandler = (...args: Parameters<Handler>) => Promise<void>;

/** Serves the account page or the console on one of the gateway's listeners. */
export function pageHandler(page: Page): PageHandler {
  const handle = nodeHandler(page);
  return (request, response) =>
    new Promise((resolve, reject) => {
      if (request.awaitsContinue) response.writeContinue();
      const fail = (error: unknown): void =>
        error instanceof RequestError ? sendAnswer(response, MALFORMED) : reject(error);
      handle(request, response, fail).then(resolve, reject);
    });
}
