// An API that meters tokens. Each call holds an estimate, and is then charged what it really used.
//
//   node examples/token-api.js
//   curl -i -H 'x-api-key: agent-key' -d 'one two three' http://127.0.0.1:3000/complete

import express from 'express';
import { createQuotas } from 'grantquota';
import { quotaMiddleware, reportCost } from 'grantquota/express';

const quotas = createQuotas({
  policy: {
    user: [{ limit: 100, per: '1m' }, { limit: 2000, unit: 'tokens', per: '1d' }, { concurrent: 4 }],
  },
});

// Stands in for your own authentication.
const callers = new Map([
  ['agent-key', { user: 'ann', agent: 'writer' }],
  ['person-key', { user: 'ann', person: true }],
]);

const app = express();
app.use(
  quotaMiddleware({
    quotas,
    caller: (request) => callers.get(request.get('x-api-key')),
    routes: [{ match: 'POST /complete', cost: { tokens: 500 } }],
  }),
);

// Stands in for a model: it says the prompt backwards, and every word in or out is a token.
app.post('/complete', express.text({ type: () => true }), (request, response) => {
  const words = request.body?.match(/\S+/g) ?? [];
  const tokens = 2 * words.length;
  reportCost(request, { tokens });
  response.json({ text: words.toReversed().join(' '), tokens });
});

const server = app.listen(process.env.PORT ?? 3000, '127.0.0.1', (error) => {
  if (error) throw error;
  console.log(`Listening on http://127.0.0.1:${server.address().port}`);
});
