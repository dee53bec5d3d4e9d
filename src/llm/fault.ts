/** Why a request is not sent on. The message quotes nothing of the prompt. */
export interface Fault {
  readonly status: number;
  readonly code: string;
  readonly message: string;
}

/** Thrown while a request is read, and returned by the meter as a `Fault`. */
export class BadRequest extends Error {
  readonly fault: Fault;

  constructor(code: 'invalid-body' | 'unpriced-model' | 'cannot-meter', message: string) {
    super(message);
    this.fault = { status: 400, code, message };
  }
}

/** A name that the client chose, made short and harmless enough for a message. */
export function quoted(name: string): string {
  return `"${name.slice(0, 120).replace(/[^\w.:/@+ -]/g, '?')}"`;
}

export function notJson(): BadRequest {
  return invalidBody('The body must be one JSON object, in UTF-8.');
}

export function invalidBody(message: string): BadRequest {
  return new BadRequest('invalid-body', message);
}
