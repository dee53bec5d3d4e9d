import express from 'express';
import { quotaMiddleware } from 'grantquota/express';
import { caller, openQuotas } from './app.js';

const quotas = await openQuotas();
express()
  .use(
    quotaMiddleware({
      quotas,
      waitMs: 0,
      caller: ({ headers }) => caller({ headers: new Map(Object.entries(headers)) }),
    }),
  )
  .get('/api/work', ({ url }, response) => (url.endsWith('?stream') ? response.write('.') : response.send('done')))
  .listen(Number(process.env.PORT), '127.0.0.1', () => console.log('Ready'));
