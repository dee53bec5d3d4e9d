import { startCli } from '../support/cli.ts';
import { freePort } from '../support/server.ts';

export const SECRET = 'a-secret-that-only-these-tests-know';

/** A config that serves only the decision API, and the address of that. */
export async function adminConfig(stores = '') {
  const port = await freePort();
  const text = `admin: { listen: "127.0.0.1:${port}", secret: ${SECRET} }
policy: { user: [{ limit: 10, per: 1h }] }
${stores}`;
  return { text, url: `http://127.0.0.1:${port}` };
}

export async function serve(file: string) {
  const gateway = startCli(['serve', '--config', file]);
  await gateway.printed(/"msg":"listening"/);
  return gateway;
}
