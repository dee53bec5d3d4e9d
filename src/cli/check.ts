import { redactUrl } from '../common/redact.ts';
import { ACCOUNT_PATH, accountLink, admitsBrowsers, CALLBACK_PATH } from '../gateway/account/config.ts';
import { hasDecisionApi } from '../gateway/admin/config.ts';
import { type Config, settingsKind } from '../gateway/config.ts';
import { storeName } from '../gateway/counters-config.ts';
import type { Route } from '../http/routes.ts';
import { issuersOf } from '../identity/issuer.ts';
import { allowanceOf, type Limit } from '../model/limit.ts';
import { amountsOf, type Cost } from '../policy/cost.ts';
import { figureOf, formatAmount, unitLabel } from '../policy/money.ts';
import { compilePolicy, type Operator, type Plan, type Policy } from '../policy/policy.ts';
import { formatDuration, formatPercent } from '../policy/values.ts';
import { describeValues } from './config-values.ts';
import { table } from './terminal.ts';

const TENANT_PLAN_NOTE =
  "A caller's plan does not size a pool. To put a tenant on a plan: grantquota override --tenant ID --plan NAME";

/** Describes a config: each limit in the whole numbers that decisions use, and then the value of every key. */
export function describeConfig(config: Config): string {
  const policy = compilePolicy(config.policy);
  const sections = [
    describePlan('Default plan', policy.defaultPlan),
    ...[...policy.plans].map(([name, plan]) => describePlan(`Plan ${name}`, plan)),
    describeOperators(policy),
    ...describeTenancy(policy),
    ...(config.listen ? [describeRoutes(config.routes)] : []),
    ...describeMcp(config, policy),
    [
      describeAnonymous(policy),
      ...describeStores(config),
      ...describeAccount(config),
      ...describeRunning(config, policy),
    ],
    describeValues(config),
  ];
  return sections.map((lines) => lines.join('\n')).join('\n\n');
}

function describeStores({ counters, settings }: Config): string[] {
  const places = { memory: 'memory, and are lost when the gateway stops', postgres: 'PostgreSQL', file: settings };
  return [
    `Counters are in ${counters === 'embedded' ? "the gateway's own process" : storeName(counters)}.`,
    `Settings are in ${places[settingsKind(settings)]}.`,
  ];
}

function describeRunning(
  { listen, admin, forwardAuth, upstreamHeaders, routes }: Config,
  { shadow }: Policy,
): string[] {
  const lines: string[] = [];
  if (forwardAuth) lines.push(`The gateway answers checks from ${forwardAuth.proxy}, and forwards nothing itself.`);
  if (hasDecisionApi(admin)) lines.push('The decision API is on, at the admin address.');
  if (!listen) lines.push('There is no upstream, so nothing listens but the admin address.');
  if (upstreamHeaders && routes.some(({ meter }) => meter))
    lines.push('Metered routes pass on only model calls and the list of models. Anything else needs its own route.');
  const unknownCallers = upstreamHeaders
    ? 'but calls still need a valid token'
    : 'and calls with no valid token are let through';
  if (shadow) lines.push(`Shadow mode is on: no limit is enforced${listen ? `, ${unknownCallers}` : ''}.`);
  return lines;
}

function describeAccount(config: Config): string[] {
  const { account, publicUrl } = config;
  const link = accountLink(config);
  const refusals = link ? `Refusals link to ${redactUrl(link)}` : 'Refusals link to no page.';
  if (!account) return ['The account page is off.', refusals];
  if (!admitsBrowsers(config)) return [`Without account.login, ${ACCOUNT_PATH} serves only its JSON API.`, refusals];
  if (!account.login) return [`${ACCOUNT_PATH} knows people by the application's cookie.`, refusals];
  return [`The login's redirect URI is ${publicUrl}${CALLBACK_PATH}`, refusals];
}

export function describePlan(title: string, { limits, agentShare }: Plan): string[] {
  if (limits.length === 0) return [title, '  unlimited'];
  const rows = limits.map((limit) => {
    const { size, ceiling, unit } = limit;
    const amounts = [size, size - ceiling, ceiling, allowanceOf(limit, agentShare)];
    return [withPeriod(unitLabel(unit), limit), ...amounts.map((amount) => figureOf(amount, unit))];
  });
  const header = ['limit', 'user', 'reserve', 'agents together', `each agent (${formatPercent(agentShare)})`];
  return [title, ...table([header, ...rows])];
}

function describeOperators({ operators, unverified, clients, origins, signatureAgents }: Policy): string[] {
  const proofs = [...clients, ...origins, ...[...signatureAgents].map(([url, by]) => [`keys at ${url}`, by] as const)];
  const rowOf = (operator: Operator): string[] => [
    operator.name ?? '(unverified)',
    operator.denied ? 'deny' : 'allow',
    formatPercent(operator.maxShare),
    describeLimits(operator.limits),
    proofs.flatMap(([proof, owner]) => (owner === operator ? [proof] : [])).join(', '),
  ];
  const header = ['operator', 'access', 'max share', 'limits', 'verified by'];
  return ['Operators, across all users', ...table([header, ...[...operators.values(), unverified].map(rowOf)])];
}

function describeAnonymous({ anonymous }: Policy): string {
  const treatment = anonymous ? `get ${describeLimits(anonymous.limits)} for each address` : 'are not limited';
  return `Unknown callers on optional routes ${treatment}.`;
}

export function describeLimits(limits: readonly Limit[]): string {
  return limits.map((limit) => withPeriod(formatAmount(limit.size, limit.unit), limit)).join(', ') || 'none';
}

function describeRoutes(routes: readonly Route[]): string[] {
  const rows = routes.map((route) => [
    route.match.text,
    route.access,
    route.access === 'exempt' ? 0 : `${costOf(route.cost ?? 1)}${route.meter ? ', and metered' : ''}`,
  ]);
  if (routes.at(-1)?.match.text !== '/*') rows.push(['any other', 'required', '1']);
  return ['Routes', ...table([['match', 'access', 'cost'], ...rows])];
}

function describeTenancy({ defaultTenant, plans, tenants, service }: Policy): string[][] {
  const rows = [
    ['each tenant', defaultTenant.limits] as const,
    ...[...tenants].map(([name, { limits }]) => [`tenant ${name}`, limits] as const),
    ['the service', service] as const,
  ].flatMap(([owner, limits]) => (limits.length > 0 ? [[owner, describeLimits(limits)]] : []));
  const onPlans = [...plans].flatMap(([name, { tenant }]) =>
    tenant
      ? [[`a tenant on plan ${name}`, tenant.limits.length > 0 ? describeLimits(tenant.limits) : 'unlimited']]
      : [],
  );
  const note = onPlans.length > 0 ? [TENANT_PLAN_NOTE] : [];
  return rows.length + onPlans.length > 0
    ? [['Tenants and the service', ...table([...rows, ...onPlans]), ...note]]
    : [];
}

function describeMcp({ mcp, auth, publicUrl }: Config, { overhead }: Policy): string[][] {
  if (!mcp) return [];
  const rows = [...mcp.tools].map(([name, { cost }]) => [name, costOf(cost)]);
  const lines = [
    `MCP at ${mcp.path}`,
    ...table([['tool', 'cost'], ...rows, ['any other call', costOf(mcp.cost)]]),
    `Handshakes, lists and notifications are free, up to ${describeLimits([{ ...overhead, unit: 'messages' }])}.`,
    `A refused tool call gets ${mcp.refusal === 'error' ? 'a JSON-RPC error' : 'a tool result with isError'}.`,
  ];
  const resource = `${publicUrl}${mcp.path}`;
  if (publicUrl && issuersOf(auth).some(({ audiences }) => audiences.length > 0 && !audiences.includes(resource)))
    lines.push(`Clients ask for tokens for ${resource}. If that becomes their aud, add it to the audience in auth.`);
  return [lines];
}

function costOf(cost: Cost): string | number {
  if (typeof cost === 'number') return cost;
  return Object.entries(amountsOf(cost))
    .map(([unit, amount]) => formatAmount(amount, unit))
    .join(', ');
}

function withPeriod(counted: string, { period, shadow }: Limit): string {
  const what = shadow ? `${counted} (shadow)` : counted;
  if (period.kind === 'rolling') return `${what} per ${formatDuration(period.perMs)}`;
  return period.kind === 'calendar' ? `${what} ${period.resets} (${period.timeZone})` : `${what} at once`;
}
