import { startCli } from '../support/cli.ts';
import { freePort } from '../support/server.ts';

export const SECRET = 'a-secret-that-only-these-tests-know';

/** A config whose upstream and issuer are never called, and the address of its decision API. */
export async function adminConfig(stores = '') {
  const [port, unused] = [await freePort(), await freePort()];
  const text = `listen: 127.0.0.1:0
upstream: http://127.0.0.1:${unused}
auth: { issuer: "http://127.0.0.1:${unused}", audience: api, firstParty: [] }
admin: { listen: "127.0.0.1:${port}", secret: ${SECRET} }
policy: { user: [{ limit: 10, per: 1h }] }
${stores}`;
  return { text, url: `http://127.0.0.1:${port}` };
}

export async function serve(file: string) {
  const gateway = startCli(['serve', '--config', file]);
  await gateway.printed(/"msg":"listening"/);
  return gateway;
}
