const FAILURES = {
  'bad-request': [400, 'That request was not understood, so nothing was changed.'],
  'not-staff': [403, 'Only staff can open the console. If your session has ended, sign in again.'],
  forbidden: [403, 'Only the service’s staff can do that, so nothing was changed.'],
  'cross-site': [403, 'That request did not come from the console, so nothing was changed.'],
  'not-found': [404, 'There is no such page.'],
  'wrong-method': [405, 'That request was not understood, so nothing was changed.'],
  'already-used': [409, 'This form has already made a different top-up. Send it again to make another.'],
  'key-made': [409, 'This agent has just been given a key, so no other was made. Send the form again to make another.'],
  'loses-override': [409, 'This would lose terms of another override.'],
  'too-large': [413, 'That request was too large, so nothing was changed.'],
  invalid: [422, 'That was not understood, so nothing was changed.'],
  'too-many-guesses': [429, 'Too many wrong secrets came from your address. Wait a minute, and try again.'],
  'not-saved': [503, 'The store did not confirm the change. It is safe to send it again.'],
  unavailable: [503, 'The store is not answering. Try again in a moment.'],
} as const;

/** Why a request failed, in words for the visitor. `field` names the form's field that is at fault. */
export class Failure extends Error {
  readonly code: keyof typeof FAILURES;
  readonly status: number;
  readonly field: string | undefined;

  constructor(code: keyof typeof FAILURES, message: string = FAILURES[code][1], field?: string) {
    super(message);
    this.code = code;
    this.status = FAILURES[code][0];
    this.field = field;
  }
}
