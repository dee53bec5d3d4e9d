import { problem } from '../../http/message.ts';

export const NOT_A_PATH = problem(400, 'The request target must be a path, such as /items.');
export const BROKEN = problem(500, 'The gateway failed to handle this request.');
