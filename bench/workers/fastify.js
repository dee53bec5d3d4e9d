// The gateway that one would put together from the usual parts.

import proxy from '@fastify/http-proxy';
import Fastify from 'fastify';
import { createRemoteJWKSet, jwtVerify } from 'jose';
import { flexible } from '../contenders.js';
import { options } from '../load.js';

const { port, upstream, auth } = options();
const keys = createRemoteJWKSet(new URL(auth.jwks));
const verified = new Map();
const limiters = await flexible({}, 3, true);

const app = Fastify();
app.addHook('onRequest', async (request, reply) => {
  const token = request.headers.authorization.slice('Bearer '.length);
  let claims = verified.get(token);
  if (!(claims?.exp > Date.now() / 1000)) {
    claims = (await jwtVerify(token, keys, { issuer: auth.issuer, audience: auth.audience })).payload;
    verified.set(token, claims);
  }
  const [grant] = await limiters.inParallel(claims.sub, claims.client_id);
  reply.header('ratelimit', `"grant";r=${grant.remainingPoints};t=${Math.ceil(grant.msBeforeNext / 1000)}`);
});
await app.register(proxy, { upstream });
await app.listen({ host: '127.0.0.1', port });
console.log('listening');
