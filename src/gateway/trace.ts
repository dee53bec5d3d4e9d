import type { RequestHeaders } from '../engine/observers.ts';

/** W3C Trace Context, 3.2: version, trace id, parent id and flags. Only a version after 00 may have more fields. */
const TRACEPARENT = /^(?!ff|00.{54})[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})[\da-f]{16}-[\da-f]{2}(?:-|$)/;

/** For a log line about a request: its trace's id, if it has a valid `traceparent`. */
export function traceOf(request: RequestHeaders | undefined): { trace_id: string } | undefined {
  const id = TRACEPARENT.exec(request?.header('traceparent') ?? '')?.[1];
  return id === undefined ? undefined : { trace_id: id };
}
