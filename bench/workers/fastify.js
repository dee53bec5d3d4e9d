// The gateway that one would put together from the usual parts.

import proxy from '@fastify/http-proxy';
import Fastify from 'fastify';
import { createRemoteJWKSet, jwtVerify } from 'jose';
import { flexible } from '../flexible.js';
import { options } from '../load.js';

const { port, adminPort, upstream, auth, workload, windowS, estimates } = options();
const keys = createRemoteJWKSet(new URL(auth.jwks));
const verified = new Map();
const limiters = await flexible({ workload, windowS }, true);
const isMetered = workload === 'metered';

const app = Fastify();
app.decorateRequest('trueCost', undefined);
app.addHook('onRequest', async (request, reply) => {
  const token = request.headers.authorization.slice('Bearer '.length);
  let claims = verified.get(token);
  if (!(claims?.exp > Date.now() / 1000)) {
    claims = (await jwtVerify(token, keys, { issuer: auth.issuer, audience: auth.audience })).payload;
    verified.set(token, claims);
  }
  const estimate = isMetered ? estimates[request.url.split('?', 1)[0]] : 0;
  const grant = await limiters.admit(claims.sub, claims.client_id, estimate);
  reply.header('ratelimit', `"grant";r=${grant.remainingPoints};t=${Math.ceil(grant.msBeforeNext / 1000)}`);
  if (!isMetered) return;
  // Fastify's onResponse hook does not run for a client that has left, whose slot must be freed too.
  const settle = () => limiters.settle(claims.sub, claims.client_id, (request.trueCost ?? estimate) - estimate);
  if (reply.raw.closed) await settle();
  else reply.raw.once('close', settle);
});

/** Notes the upstream's report, and keeps it from the client. */
function rewriteHeaders({ 'grantquota-cost': report, ...headers }, request) {
  if (report) request.trueCost = Number(/tokens=(\d+)/.exec(report)[1]);
  return headers;
}

await app.register(proxy, { upstream, replyOptions: isMetered ? { rewriteHeaders } : {} });
await app.listen({ host: '127.0.0.1', port });

// It answers as the gateway's decision API does, so that both are read back in the same way.
const admin = Fastify().post('/v1/usage', async ({ body }) => ({
  limits: Object.entries(await limiters.counted(body.user)).map(([name, used]) => ({ name, used })),
}));
await admin.listen({ host: '127.0.0.1', port: adminPort });

// A CPU profile is saved only on a clean exit.
process.once('SIGTERM', () => process.exit());
console.log('listening');
