// The application for Bun and Deno, on the runtime's own HTTP server.
import { accountPage } from 'grantquota/account';
import { withQuotas } from 'grantquota/fetch';
import { caller, handle, openQuotas, pageOptions } from './app.js';

// Nothing freezes this process. The test kills it, and must know when its writes are over.
const writes = [];
const quotas = await openQuotas((promise) => writes.push(promise));
const page = accountPage({ quotas, ...pageOptions });
const work = withQuotas({ quotas, caller, cost: { tokens: 100 }, waitMs: 0 }, handle);

async function fetch(request) {
  const { pathname } = new URL(request.url);
  if (pathname === '/written') return Response.json((await Promise.all(writes)).length);
  return pathname === '/api/work' ? work(request) : page(request);
}

const address = { hostname: '127.0.0.1', port: Number(process.env.PORT) };
if (globalThis.Bun) Bun.serve({ ...address, fetch });
else Deno.serve(address, fetch);
console.log('Ready');
