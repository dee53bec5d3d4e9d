import { STATUS_CODES } from 'node:http';
import { type Answer, problemAnswer } from '../../http/message.ts';

export function problem(status: number, detail: string): Answer {
  return problemAnswer({ status, title: STATUS_CODES[status] as string, detail });
}

export const NOT_A_PATH = problem(400, 'The request target must be a path, such as /items.');
export const BROKEN = problem(500, 'The gateway failed to handle this request.');
