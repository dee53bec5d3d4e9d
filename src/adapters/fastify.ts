import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import onHeaders from 'on-headers';
import * as z from 'zod';
import { QuotaError } from '../common/errors.ts';
import { getOrInsert } from '../common/get-or-insert.ts';
import { reportsFaults, unitFaults } from '../http/costs.ts';
import { discardBody } from '../http/discard.ts';
import { mergeFields } from '../http/merge.ts';
import type { GuardRequest } from '../http/message.ts';
import { addFields, guardRequestOf } from '../http/node.ts';
import { type Terms, termsSchema } from '../http/routes.ts';
import { createGuardWithStatus } from '../http/status.ts';
import { type Priced, unitRuleOf } from '../http/unit-rule.ts';
import type { Caller } from '../policy/caller.ts';
import { costSchema, type WrittenCost } from '../policy/cost.ts';
import { addFaults, parseOrThrow } from '../policy/faults.ts';
import { admissionOf, chargedCaller, refundUnserved, reportTrueCost } from './admission.ts';
import { guardOptions, type MiddlewareOptions, type PeerOption, peerReader } from './options.ts';

export { type AccountPluginOptions, accountPlugin, type ConsolePluginOptions, consolePlugin } from './fastify-pages.ts';

export type RouteQuota = Priced & Partial<Pick<Terms, 'access'>>;

declare module 'fastify' {
  interface FastifyContextConfig {
    /** This route's cost and access, in place of what the plugin's `routes` say. */
    quota?: RouteQuota;
  }
}

const hookSchema = z.enum(['onRequest', 'preHandler'], { error: 'must be onRequest or preHandler' });

export interface QuotaPluginOptions extends MiddlewareOptions<FastifyRequest>, PeerOption<[request: FastifyRequest]> {
  /**
   * When a request is charged. The default, `onRequest`, is before its body is read. With `preHandler`, a request that
   * fails parsing or validation is not counted.
   */
  readonly hook?: z.input<typeof hookSchema> | undefined;
}

type Wrapped = GuardRequest & { readonly source: FastifyRequest };

/** The caller to whom a request was charged. Use this, since identifying it again would replay its signature. */
export const callerOf: (request: FastifyRequest) => Caller | undefined = chargedCaller;

/** Replaces a request's estimate with its true cost, in each unit given. A request that was not counted stays so. */
export const reportCost: (request: FastifyRequest, cost: WrittenCost) => void = reportTrueCost;

/** Charges each request to its caller, or refuses it, in the context that registers it and those within. */
export async function quotaPlugin(app: FastifyInstance, input: QuotaPluginOptions): Promise<void> {
  const { hook = 'onRequest', peer, ...options } = input;
  const peerOf = peerReader(peer);
  parseOrThrow(z.object({ hook: hookSchema }), { hook }, 'options', 'invalid-options');
  const checked = guardOptions(options, ({ source }: Wrapped) => source);
  const termsOf = termsReader(options);
  const guard = createGuardWithStatus({ ...checked, termsOf: ({ source }) => termsOf(source.routeOptions) });

  /** Resolves to whether the request goes on. */
  async function passes(request: FastifyRequest, reply: FastifyReply): Promise<boolean> {
    const wrapped = { ...guardRequestOf(request.raw, reply.raw, request.raw.url, peerOf(request)), source: request };
    const { admission, isFirst } = admissionOf(request, options.quotas);
    // Not in onSend, which a hijacked reply skips.
    if (isFirst) onHeaders(reply.raw, () => addFields(reply.raw, admission.fields));
    const outcome = await admission.decide(guard, wrapped);
    // Its client has left, or a pause has cut it.
    if (reply.raw.destroyed) {
      refundUnserved(outcome);
      return false;
    }
    if (outcome.kind === 'pass') return true;
    discardBody(request.raw);
    const headers = mergeFields(outcome.headers, (name) => reply.getHeader(name)?.toString());
    // Fastify would add a charset to the type of a string.
    reply.code(outcome.status).headers(headers).send(Buffer.from(outcome.body));
    return false;
  }

  // After an async hook, Fastify goes on to the handler unless the refusal has been sent in full.
  const charge = (request: FastifyRequest, reply: FastifyReply, done: (error?: Error) => void): void =>
    void passes(request, reply).then((passed) => passed && done(), done);

  app.addHook('onRoute', (route) => void termsOf(route));
  if (hook === 'onRequest') app.addHook('onRequest', charge);
  else app.addHook('preHandler', charge);
  if (checked.statusPath !== undefined) addStatusRoute(app, checked.statusPath);
}

/** The hook answers at this path, but the hooks of an inner context run only for that context's routes. */
function addStatusRoute(app: FastifyInstance, path: string): void {
  if (!path.startsWith(`${app.prefix.replace(/\/$/, '')}/`)) {
    const rule = `must be the whole path, under this context's prefix ${app.prefix}`;
    throw new QuotaError('invalid-options', `options.statusPath: ${rule}`);
  }
  if (app.hasRoute({ method: 'GET', url: path })) return;
  app.all(path.slice(app.prefix.length), (_request, reply) => reply.callNotFound());
}

// Without this, Fastify would keep the hooks to a context of the plugin's own.
Object.assign(quotaPlugin, { [Symbol.for('skip-override')]: true, [Symbol.for('fastify.display-name')]: 'grantquota' });

type FastifyRoute = {
  readonly method?: string | string[];
  readonly url: string | undefined;
  readonly config?: { readonly quota?: RouteQuota };
};

/** Checks a route's `config.quota` once: when it is declared, or at its first request if it came before the plugin. */
function termsReader({ quotas, cost: usual = 1 }: QuotaPluginOptions): (route: FastifyRoute) => Terms | undefined {
  const known = new Map<RouteQuota, Map<string, Terms>>();
  const schema = termsSchema.superRefine(({ cost, reports }, context) => {
    addFaults(context, unitFaults(cost, quotas.policy.units, ['cost']));
    addFaults(context, reportsFaults(reports, quotas.policy.units, []));
  });
  const byUrl = z.record(z.string(), z.object({ config: z.object({ quota: schema }) }));
  return ({ method, url = '', config: { quota } = {} }) => {
    if (quota === undefined) return undefined;
    // Several routes may have the same object as their `config.quota`.
    const key = `${method} ${url}`;
    return getOrInsert(
      getOrInsert(known, quota, () => new Map()),
      key,
      (): Terms => {
        parseOrThrow(byUrl, { [url]: { config: { quota } } }, 'routes', 'invalid-options');
        const spender = { key, cost: costSchema.parse(quota.cost ?? usual), reports: quota.reports };
        unitRuleOf(quotas).declare(spender);
        return { access: quota.access ?? 'required', cost: spender.cost, spenders: [spender] };
      },
    );
  };
}
