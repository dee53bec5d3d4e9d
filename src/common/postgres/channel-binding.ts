import pg from 'pg';
import { QuotaError } from '../errors.ts';

/** The server's messages, by pg's names, in a login with SCRAM. */
const SCRAM = ['authenticationSASL', 'authenticationSASLContinue', 'authenticationSASLFinal', 'authenticationOk'];

const NOT_OFFERED =
  'the PostgreSQL URL has channel_binding=require, but the server did not offer it; it needs TLS and a SCRAM password';

/**
 * The client for `channel_binding=require`. By itself, pg only prefers channel binding: it would still send the password
 * to a server that asks for it in another way, and trust a server that asks for none.
 */
export class ChannelBoundClient extends pg.Client {
  constructor(config?: pg.ClientConfig) {
    super({ ...config, enableChannelBinding: true });
    const { connection } = this;
    const expected = [...SCRAM];
    // This event comes before the one that has the message's name, on which pg acts.
    connection.on('message', ({ name, mechanisms }: { name: string; mechanisms?: string[] }) => {
      if (expected.length === 0 || name === 'error' || name === 'notice') return;
      if (name === expected.shift() && mechanisms?.includes('SCRAM-SHA-256-PLUS') !== false) return;
      for (const event of [name, 'message', 'readyForQuery']) connection.removeAllListeners(event);
      connection.stream.destroy(new QuotaError('store-misconfigured', NOT_OFFERED));
    });
  }
}
