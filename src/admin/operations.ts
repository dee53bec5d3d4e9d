import { z } from 'zod';
import type { Quotas } from '../engine/quotas.ts';
import { rateLimitFields } from '../http/fields.ts';
import { refusalAnswer } from '../http/refusal.ts';
import type { Allowed, Refused } from '../model/decision.ts';
import type { Caller } from '../policy/caller.ts';
import { faultsOf } from '../policy/faults.ts';
import { formatPercent } from '../policy/values.ts';
import { ApiError } from './problem.ts';
import * as replies from './replies.ts';
import * as requests from './requests.ts';

const DEFAULT_LIFETIME_MS = 300_000;

export interface Context {
  readonly quotas: Quotas;
  readonly accountUrl: () => string | undefined;
}

/** One `POST /v1/<name>`. The routes and the OpenAPI document are both made from these. */
export interface Operation {
  readonly summary: string;
  readonly request: z.ZodType;
  readonly reply: z.ZodType;
  run(body: unknown, context: Context): Promise<unknown>;
}

type ChargeReply = z.output<typeof replies.chargeReply>;

export const OPERATIONS = {
  charge: operation(
    'Charge a call to all of its counters, or to none',
    requests.chargeRequest,
    replies.chargeReply,
    async ({ caller: written, cost }, context) => {
      // The quotas check that it is exactly one kind of caller.
      const caller = written as Caller;
      const decision = await context.quotas.charge(caller, { cost });
      return decision.allowed ? allowedReply(decision, caller) : refusedReply(decision, caller, context);
    },
  ),
  hold: operation(
    'Charge an estimate, and take a concurrency slot',
    requests.holdRequest,
    replies.holdReply,
    async ({ caller: written, cost, upTo, reports, lifetime = DEFAULT_LIFETIME_MS }, context) => {
      const caller = written as Caller;
      const held = await context.quotas.hold(caller, { cost, upTo, reports });
      if (!held.allowed) return refusedReply(held, caller, context);
      return { ...allowedReply(held, caller), hold: await held.detach(lifetime) };
    },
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
  usage: operation(
    "Read a user's settings and use",
    requests.usageRequest,
    replies.usageReply,
    async (user, { quotas }) => {
      const usage = await quotas.usage(user);
      // The reply would have only what this process knows, and a client would take that for the whole.
      if (quotas.outages.size > 0)
        throw new ApiError(503, 'counters-unavailable', 'use could not be read: the counter store does not answer');
      return usage;
    },
  ),
  share: change("Set or reset an agent's share", requests.shareRequest, ({ share, ...grant }, quotas) =>
    share === null ? quotas.resetShare(grant) : quotas.setShare(grant, formatPercent(share)),
  ),
  pause: change('Pause an agent', requests.grantRequest, (grant, quotas) => quotas.pause(grant)),
  resume: change('Resume an agent', requests.grantRequest, (grant, quotas) => quotas.resume(grant)),
  'default-share': change(
    'Set or reset the share of agents that have not appeared yet',
    requests.defaultShareRequest,
    ({ share, ...user }, quotas) => quotas.setDefaultShare(user, share === null ? undefined : formatPercent(share)),
  ),
  forget: change("Erase a user's settings, history and counters", requests.userRequest, (user, quotas) =>
    quotas.forget(user),
  ),
};

function operation<Body, Reply>(
  summary: string,
  request: z.ZodType<Body>,
  reply: z.ZodType<Reply>,
  act: (body: Body, context: Context) => Promise<NoInfer<Reply>>,
): Operation {
  return { summary, request, reply, run: async (body, context) => act(parse(request, body), context) };
}

function change<Body>(
  summary: string,
  request: z.ZodType<Body>,
  act: (body: Body, quotas: Quotas) => Promise<void>,
): Operation {
  return operation(summary, request, replies.doneReply, (body, { quotas }) => act(body, quotas).then(() => ({})));
}

function parse<Body>(schema: z.ZodType<Body>, body: unknown): Body {
  const result = schema.safeParse(body);
  if (result.success) return result.data;
  const lines = faultsOf(result.error).map(({ path, message }) => `${z.core.toDotPath(path) || 'body'}: ${message}`);
  throw new ApiError(400, 'invalid-request', lines.join('\n'));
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
    ...refusalAnswer(refused, caller, Date.now(), context.accountUrl()),
  };
}

/** JSON has no infinity. */
function finite(units: number): number | undefined {
  return Number.isFinite(units) ? units : undefined;
}
