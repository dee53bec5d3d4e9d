import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { pino } from 'pino';
import { ACCOUNT_PATH, CALLBACK_PATH } from '../../gateway/account/config.ts';
import { CONSOLE_PATH } from '../../gateway/admin/config.ts';
import { configSchema } from '../../gateway/config.ts';
import { type Gateway, startGateway } from '../../gateway/gateway.ts';
import { stopSignal } from '../signals.ts';
import {
  createCallers,
  keepCalling,
  LOOPING_CLIENT,
  PERSON_CLIENT,
  POLITE_CLIENT,
  SPENDING_CLIENT,
} from './callers.ts';
import { addMadeUpHistory, type Clock } from './history.ts';
import { AUDIENCE, PAGE_CLIENT, startIssuer, USER } from './issuer.ts';
import { freeOrigin, type Listening, listen } from './listen.ts';
import { CALLS_A_MINUTE, DOLLARS_A_DAY, POLICY } from './policy.ts';
import { watch } from './screen.ts';

const EXPORT_COST = 5;

/** Runs the real gateway between three callers and a sample API, until `seconds` have passed or a signal stops it. */
export async function demo({ seconds }: { readonly seconds?: number }): Promise<void> {
  const stopped = stopSignal();
  const publicUrl = await freeOrigin();
  const [api, issuer] = await Promise.all([startApi(), startIssuer(publicUrl + CALLBACK_PATH)]);
  const config = configSchema.parse({
    listen: new URL(publicUrl).host,
    publicUrl,
    admin: { listen: '127.0.0.1:0' },
    upstream: api.url,
    auth: { issuer: issuer.url, audience: AUDIENCE, jwks: `${issuer.url}/jwks.json`, firstParty: [PERSON_CLIENT] },
    settings: 'memory',
    account: {
      login: { clientId: PAGE_CLIENT, sessionSecret: randomUUID(), session: '1d' },
      agents: { [LOOPING_CLIENT]: 'Looping agent', [POLITE_CLIENT]: 'Polite agent', [SPENDING_CLIENT]: 'Researcher' },
    },
    policy: POLICY,
    routes: [
      { match: 'POST /export', cost: EXPORT_COST },
      { match: 'GET /notes', cost: { tokens: 50, microusd: 200 } },
    ],
  });
  const clock: Clock = { setTo: undefined };
  const logger = pino({ level: 'error' }, process.stderr);
  const gateway = await startGateway(config, { logger, demo: true, now: () => clock.setTo ?? Date.now() });
  await addMadeUpHistory(gateway.quotas, clock);
  console.log(introduction(gateway, issuer.url));

  const callers = createCallers();
  const ending = new AbortController();
  const calling = Promise.all(
    callers.map(async (caller) => {
      await keepCalling(caller, `${gateway.url}/notes`, await issuer.token(caller.client), ending.signal);
    }),
  );
  const endWatch = watch(callers, process.stdout);
  await Promise.race([stopped, calling, ...(seconds ? [sleep(seconds * 1000, undefined, { ref: false })] : [])]);

  ending.abort();
  await calling;
  endWatch();
  await gateway.close();
  api.close();
  issuer.close();
}

function introduction({ url: gatewayUrl, adminUrl }: Gateway, issuerUrl: string): string {
  const as = (client: string): string => `-H "Authorization: Bearer $(curl -s ${issuerUrl}/token/${client})"`;
  return `The user ${USER} may make ${CALLS_A_MINUTE} calls a minute and spend $${DOLLARS_A_DAY} a day. One agent may use half of each,
and a fifth is kept for the person. One of ${USER}'s agents is stuck in a loop.

See it as ${USER} does, and lower that agent's share or pause it:

  ${gatewayUrl}${ACCOUNT_PATH}

See it as your staff do, beside other users whose week of history is made up:

  ${adminUrl}${CONSOLE_PATH}

Or try these in another terminal:

  # The looping agent is told which limit it hit, and how long to wait.
  curl -i ${gatewayUrl}/notes ${as(LOOPING_CLIENT)}

  # The person gets through, and the API is told who is calling.
  curl -i ${gatewayUrl}/notes ${as(PERSON_CLIENT)}

  # A new agent has a share of its own. An export costs ${EXPORT_COST} calls.
  curl -i -X POST ${gatewayUrl}/export ${as('my-agent')}

Ctrl-C stops the demo.
`;
}

/** An API that knows nothing of tokens or quotas. It answers with what the gateway told it about the caller. */
function startApi(): Promise<Listening> {
  return listen(({ method, url, headers }, response) => {
    const caller = Object.fromEntries(Object.entries(headers).filter(([name]) => name.startsWith('grantquota-')));
    response.setHeader('content-type', 'application/json');
    response.end(`${JSON.stringify({ served: `${method} ${url}`, caller }, null, 2)}\n`);
  });
}
