import type { OperationName, ReplyOf, RequestOf } from '../../admin/operations.ts';

/** Runs one of the decision API's operations: through a running gateway, or on stores that this process has opened. */
export type AdminBackend = <Name extends OperationName>(name: Name, body: RequestOf<Name>) => Promise<ReplyOf<Name>>;

/** A support command could not do its work. The message is printed as it is, with no stack trace. */
export class SupportError extends Error {
  override readonly name = 'SupportError';
}
