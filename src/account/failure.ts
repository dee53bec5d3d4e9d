import type { TextName } from './texts.ts';

const FAILURES = {
  'bad-request': [400, 'badRequest'],
  'signed-out': [401, 'signedOut'],
  'agent-refused': [403, 'agentRefused'],
  'cross-site': [403, 'crossSite'],
  'not-found': [404, 'notFound'],
  'unknown-agent': [404, 'unknownAgent'],
  'unknown-key': [404, 'unknownKey'],
  'wrong-method': [405, 'badRequest'],
  'too-new': [409, 'tooNew'],
  'no-keys-on-plan': [409, 'noKeysOnPlan'],
  'key-made': [409, 'keyMadeAlready'],
  'too-many-keys': [409, 'tooManyKeys'],
  'too-large': [413, 'tooLarge'],
  'wrong-type': [415, 'badRequest'],
  'invalid-share': [422, 'badShare'],
  'invalid-nickname': [422, 'badNickname'],
  'invalid-name': [422, 'badName'],
  'not-saved': [503, 'notSaved'],
  unavailable: [503, 'unavailable'],
} as const satisfies Record<string, readonly [number, TextName]>;

export type FailureCode = keyof typeof FAILURES;

/** Why a request failed. The page shows `text`, and the API gives `detail` if it is set. */
export class Failure extends Error {
  readonly code: FailureCode;
  readonly status: number;
  readonly text: TextName;
  readonly detail: string | undefined;

  constructor(code: FailureCode, detail?: string) {
    super(code);
    this.code = code;
    [this.status, this.text] = FAILURES[code];
    this.detail = detail;
  }
}
