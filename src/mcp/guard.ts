import * as z from 'zod';
import { QuotaError } from '../common/errors.ts';
import { DEFAULT_WAIT_MS, waitMsSchema } from '../engine/calls.ts';
import { holdOf } from '../http/charge.ts';
import { accountUrlSchema } from '../http/refusal.ts';
import { statusReport } from '../http/status-report.ts';
import { unitRuleOf } from '../http/unit-rule.ts';
import { refusal as refusalFor } from '../model/decision.ts';
import { type MaybeCaller, named } from '../policy/caller.ts';
import type { WrittenCost } from '../policy/cost.ts';
import { addFaults, parseOrThrow, section } from '../policy/faults.ts';
import { functionSchema, quotasSchema } from '../policy/options.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { paidPrices, priceFaults, pricingShape, type RefusalMode, type ToolPrice } from './config.ts';
import { GuardedCall } from './guarded-call.ts';
import { agentNameIn } from './message.ts';
import { misspellingOf, pricesNear, toolCalledBy, warnOfMisspellings } from './misspelt-tools.ts';
import { OpenCalls } from './open-calls.ts';
import { priceOf, spendersOf } from './price.ts';
import { getsToolResult, refusalError, toolResult } from './refusal.ts';
import { roundOf } from './rounds.ts';
import type { RpcError } from './rpc.ts';
import {
  type AuthInfo,
  asSent,
  dispatcherOf,
  intercept,
  listedTools,
  registeredTools,
  type SdkServer,
  signalOf,
  usesOldSse,
} from './sdk.ts';
import { addStatusTool, callerStatus } from './status.ts';
import { mayBecomeTask } from './tasks.ts';

export interface McpOptions {
  readonly quotas: Quotas;
  /** Who is calling; nothing, to refuse the request. There is no auth info over stdio. */
  readonly caller: (auth: AuthInfo | undefined) => MaybeCaller | Promise<MaybeCaller>;
  /** What each tool costs, or is estimated to. A cost of 0 makes a tool free. */
  readonly tools?: Readonly<Record<string, ToolPrice>> | undefined;
  /** The cost of other tools, of prompts and of resources. Default 1. */
  readonly cost?: WrittenCost | undefined;
  /** How long a call may wait for a slot, or for what running calls have reserved. Default 15,000. */
  readonly waitMs?: number | undefined;
  /** How a tool call is refused. Default `error`. A call that asks for a task always gets the error. */
  readonly refusal?: RefusalMode | undefined;
  /** How many tasks a caller may have open (default 100), and how long each keeps its slot at most (default `1h`). */
  readonly tasks?: { readonly max?: number | undefined; readonly timeout?: string | undefined } | undefined;
  /**
   * Adds a tool of this name, which tells the model what it has left and counts under no limit. A paused or pending
   * agent can call it only if already connected, since its handshake is refused.
   */
  readonly statusTool?: string | undefined;
  /** Where a user manages their agents. Refusals point to it. */
  readonly accountUrl?: string | undefined;
}

const NAME_RULE = 'must be a name for the tool, such as quota_status';
const UNKNOWN_CALLER = { code: 401, message: 'This request needs credentials, and has none that this server accepts.' };

/** A server may last for only one request, so the servers that share quotas share this too. */
const openCalls = new WeakMap<Quotas, OpenCalls>();

const optionsSchema = section({
  quotas: quotasSchema<Quotas>(),
  caller: functionSchema('must be a function from auth info to a caller'),
  ...pricingShape,
  waitMs: waitMsSchema.default(DEFAULT_WAIT_MS),
  statusTool: z
    .string({ error: NAME_RULE })
    .regex(/^[\w.-]{1,128}$/, NAME_RULE)
    .optional(),
  accountUrl: accountUrlSchema.optional(),
}).superRefine(
  (options, context) => {
    addFaults(context, priceFaults(options, options.quotas.policy.units));
  },
  { when: ({ issues }) => issues.length === 0 },
);

/**
 * Charges every request to `server`, for tools registered before or after. Call it before `connect`. Only requests that
 * reach a handler count, so unlike the gateway it does not count notifications or listening streams.
 */
export function guardMcp<Server extends SdkServer>(server: Server, options: McpOptions): Server {
  const checked = parseOrThrow(optionsSchema, options, 'options', 'invalid-options');
  const { quotas, refusal, statusTool, accountUrl, waitMs } = checked;
  const dispatcher = dispatcherOf(server);
  if (statusTool) addStatusTool(server, statusTool);

  const calls = openCalls.get(quotas) ?? new OpenCalls(quotas);
  openCalls.set(quotas, calls);
  const unitRule = unitRuleOf(quotas);
  for (const price of paidPrices(checked)) unitRule.declare(price);

  const connect = server.connect.bind(server);
  server.connect = (...args) => {
    warnOfMisspellings(registeredTools(server) ?? [], checked.tools);
    return connect(...args);
  };

  intercept(dispatcher, (handler) => async (request, context) => {
    const known = await options.caller(context.authInfo ?? context.http?.authInfo);
    if (!known && quotas.policy.shadow) return handler(request, context);
    if (!known) throw thrown(UNKNOWN_CALLER);
    const tool = toolCalledBy(request);
    if (tool !== undefined && tool !== statusTool && pricesNear(tool, checked.tools).length > 0) {
      const served = registeredTools(server) ?? (await listedTools(dispatcher, context));
      const fault = misspellingOf(tool, served, checked.tools);
      if (fault) throw new QuotaError('invalid-options', fault);
    }
    const { agentName, ...price } = priceOf([request], checked);
    const reporting = unitRule.reportingOf(spendersOf([request], checked));
    // SDK v2 moves the envelope from the request to the context.
    const envelope = { method: request.method, params: { _meta: context.mcpReq?.envelope } };
    const caller = named(known, agentName ?? agentNameIn({ params: envelope.params }));
    const refuse = (error: RpcError): object => {
      if (getsToolResult(request, refusal)) return toolResult(error);
      throw thrown(error);
    };

    if (statusTool && tool === statusTool) {
      const status = await internalsOf(quotas).status(caller);
      if (status.refusal?.reason === 'unavailable') return refuse(refusalError(status.refusal, caller, accountUrl));
      return callerStatus.run(statusReport(status, caller, accountUrl), handler, request, context);
    }

    const round = price.slots > 0 && context.mcpReq?.envelope ? roundOf(asSent(request, context)) : undefined;
    const call = new GuardedCall(calls, dispatcher, request, context, { caller, limits: checked.tasks }, round);
    const mayOutlive = mayBecomeTask(request) || mayBecomeTask(envelope) || usesOldSse(dispatcher);
    try {
      const noRoom = mayOutlive ? call.takeRoom() : undefined;
      if (noRoom) return refuse(noRoom);
      const decision = await (price.slots > 0
        ? internalsOf(quotas).hold(
            caller,
            { ...price, reports: reporting?.reports, waitMs, signal: signalOf(context) },
            { resumes: round?.resumes },
          )
        : quotas.charge(caller, price));
      if (!decision.allowed) return refuse(refusalError(decision, caller, accountUrl));
      const hold = holdOf(decision);
      if (hold) hold.reporting = reporting;
      const outcome = await call.run(hold, handler);
      if ('result' in outcome) return outcome.result;
      // A free call learns whether it is the operator, the client, the user or the tenant that is denied.
      const again = outcome.cutFor === 'denied' ? await quotas.charge(caller, { cost: 0 }) : undefined;
      const refused = again?.reason === 'denied' ? again : refusalFor(outcome.cutFor, 'grant');
      return refuse(refusalError(refused, caller, accountUrl));
    } finally {
      call.abandonIfNotRun();
    }
  });
  return server;
}

/** Both SDKs answer with the `code`, `message` and `data` of whatever a handler throws. */
function thrown(error: RpcError): Error {
  return Object.assign(new Error(error.message), error);
}
