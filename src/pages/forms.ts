export const FORM_TYPE = 'application/x-www-form-urlencoded';

/** The most that a page reads of a request's body. */
export const MAX_BODY_BYTES = 8192;

/** A request's `Content-Type`, in lower case and without its parameters. */
export function mediaTypeOf(request: Request): string | undefined {
  return request.headers.get('content-type')?.split(';')[0]?.trim().toLowerCase();
}
