import { connect } from 'grantquota/client';

const caller = { user: 'ann', person: true };

export default {
  async fetch(request, env) {
    const quotas = connect({ url: env.URL, secret: env.SECRET });
    const isHold = new URL(request.url).pathname === '/hold';
    const decision = await (isHold ? quotas.hold : quotas.charge)(caller, { cost: '$4' });
    if (!decision.allowed) return new Response(decision.body, decision);
    if (isHold) await decision.settle('$3');
    return new Response('Done', { headers: decision.headers });
  },
};
