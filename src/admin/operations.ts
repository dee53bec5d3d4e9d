import type { z } from 'zod';
import { idOfHold, nameOfHold } from '../engine/saved-holds.ts';
import { rateLimitFields } from '../http/fields.ts';
import { refusalAnswer } from '../http/refusal.ts';
import type { Allowed, Refused } from '../model/decision.ts';
import { type Caller, callerKey } from '../policy/caller.ts';
import { formatPercent } from '../policy/values.ts';
import { internalsOf } from '../quotas/internals.ts';
import { ADJUSTMENT_OPERATIONS } from './adjustments.ts';
import { KEY_OPERATIONS } from './keys.ts';
import { type Context, change, operation, readCounters, withIdempotencyKey } from './operation.ts';
import * as replies from './replies/index.ts';
import { REPORT_OPERATIONS } from './reports.ts';
import * as requests from './requests.ts';

const DEFAULT_LIFETIME_MS = 300_000;

type ChargeReply = z.output<typeof replies.chargeReply>;

export const OPERATIONS = {
  charge: withIdempotencyKey(
    operation(
      'Charge a call to all of its counters, or to none',
      requests.chargeRequest,
      replies.chargeReply,
      (body, context) =>
        decideOnce(context, { charge: body }, async () => {
          // The quotas check that it is exactly one kind of caller.
          const caller = body.caller as Caller;
          const decision = await internalsOf(context.quotas).charge(
            caller,
            { cost: body.cost },
            { request: context.request },
          );
          return decision.allowed ? allowedReply(decision, caller) : refusedReply(decision, caller, context);
        }),
    ),
  ),
  hold: withIdempotencyKey(
    operation(
      'Charge an estimate, and take a concurrency slot',
      requests.holdRequest,
      replies.holdReply,
      async (body, context) => {
        const { cost, upTo, reports, wait: waitMs, lifetime = DEFAULT_LIFETIME_MS } = body;
        const caller = body.caller as Caller;
        // The reply that is kept has the hold's name and not its id, which would name the user even after `forget`.
        const reply = await decideOnce(
          context,
          // A retry asks only for what is left of its wait, and is still the same call.
          { hold: { ...body, wait: undefined } },
          async () => {
            const held = await internalsOf(context.quotas).hold(
              caller,
              { cost, upTo, reports, waitMs },
              { client: context.client, request: context.request },
            );
            if (!held.allowed) return refusedReply(held, caller, context);
            return { ...allowedReply(held, caller), hold: nameOfHold(await held.detach(lifetime)) };
          },
          waitMs,
        );
        return reply.allowed ? { ...reply, hold: idOfHold(reply.hold, callerKey(caller)) } : reply;
      },
    ),
  ),
  settle: operation(
    "Replace a hold's estimate with the true cost, and free its slot",
    requests.settleRequest,
    replies.closeReply,
    async ({ hold, cost }, { quotas }) => ({ counted: await quotas.settle(hold, cost) }),
  ),
  release: operation(
    "Free a hold's slot, and keep its estimate",
    requests.releaseRequest,
    replies.closeReply,
    async ({ hold }, { quotas }) => ({ counted: await quotas.release(hold) }),
  ),
  usage: operation("Read a user's settings and use", requests.usageRequest, replies.usageReply, (user, { quotas }) =>
    readCounters(quotas, () => quotas.usage(user)),
  ),
  share: change("Set or reset an agent's share", requests.shareRequest, ({ share, by, ...grant }, quotas) =>
    share === null ? quotas.resetShare(grant, { by }) : quotas.setShare(grant, formatPercent(share), { by }),
  ),
  pause: change('Pause an agent', requests.grantRequest, ({ by, ...grant }, quotas) => quotas.pause(grant, { by })),
  resume: change('Resume an agent', requests.grantRequest, ({ by, ...grant }, quotas) => quotas.resume(grant, { by })),
  revoke: change(
    "Take an agent off a user's list, and delete its keys",
    requests.grantRequest,
    ({ by, ...grant }, quotas) => quotas.revoke(grant, { by }),
  ),
  'default-share': change(
    'Set or reset the share of agents that have not appeared yet',
    requests.defaultShareRequest,
    ({ share, by, ...user }, quotas) =>
      quotas.setDefaultShare(user, share === null ? undefined : formatPercent(share), { by }),
  ),
  forget: change("Erase a user's settings, history and counters", requests.userRequest, (user, quotas) =>
    quotas.forget(user),
  ),
  ...KEY_OPERATIONS,
  ...ADJUSTMENT_OPERATIONS,
  ...REPORT_OPERATIONS,
};

export type OperationName = keyof typeof OPERATIONS;
export type RequestOf<Name extends OperationName> = z.input<(typeof OPERATIONS)[Name]['request']>;
export type ReplyOf<Name extends OperationName> = z.output<(typeof OPERATIONS)[Name]['reply']>;

function decideOnce<Reply extends { readonly allowed: boolean }>(
  { idempotency }: Context,
  request: object,
  decide: () => Promise<Reply>,
  waitMs?: number,
): Promise<Reply> {
  return idempotency ? idempotency.replies.once(idempotency.key, request, decide, waitMs) : decide();
}

function allowedReply(decision: Allowed, caller: Caller): Extract<ChargeReply, { allowed: true }> {
  const { remaining, shadow } = decision;
  return {
    allowed: true,
    remaining: finite(remaining),
    shadow: shadow && { reason: shadow.reason, scope: shadow.scope },
    headers: rateLimitFields(decision, caller, Date.now()),
  };
}

function refusedReply(refused: Refused, caller: Caller, context: Context): Extract<ChargeReply, { allowed: false }> {
  const { reason, scope, remaining, retryAfterMs } = refused;
  return {
    allowed: false,
    remaining: finite(remaining),
    reason,
    scope,
    retryAfterMs: retryAfterMs && Math.ceil(retryAfterMs),
    ...refusalAnswer(refused, caller, Date.now(), context.accountUrl?.()),
  };
}

/** JSON has no infinity. */
function finite(units: number): number | undefined {
  return Number.isFinite(units) ? units : undefined;
}
