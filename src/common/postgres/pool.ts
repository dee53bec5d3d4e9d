import pg from 'pg';
import { QuotaError } from '../errors.ts';
import { ChannelBoundClient } from './channel-binding.ts';
import { IS_READ_ONLY, readOnlyError } from './errors.ts';
import { requiresChannelBinding, splitTlsParameters, type Transport, type Transports, transportsOf } from './tls.ts';

const NO_TLS = /does not support SSL/;
/** By code or message: the server or the handshake refused this transport, so the other may work. */
const TRANSPORT_REFUSED = /^28000|SSL|certificate/;

/** Connections to a PostgreSQL primary, for settings and for counters. Importing this file loads the driver. */
export class PostgresPool {
  readonly events: Pick<pg.Pool, 'on'>;
  readonly #pool: pg.Pool;
  readonly #readTransports: () => Transports;
  /** The transport that last worked is first. After a failure they are read again, with any renewed certificate. */
  #transports: Transports | undefined;

  /** `timeoutMs` bounds each wait for a connection or an answer. With `pipeline`, queries do not wait for answers. */
  constructor(url: string, { size, timeoutMs, pipeline }: { size: number; timeoutMs: number; pipeline?: boolean }) {
    const { rest: connectionString, parameters } = splitTlsParameters(url);
    this.#readTransports = () => {
      // The driver would ignore it, and use the tables of another schema.
      if (/[?&]search_path=/.test(connectionString))
        throw new QuotaError(
          'store-misconfigured',
          'in a PostgreSQL URL, write search_path as options=-csearch_path=NAME',
        );
      return isUnixSocket(connectionString) ? [false] : transportsOf(parameters);
    };
    this.#pool = new pg.Pool({
      connectionString,
      ...(parameters.sslnegotiation === 'direct' && { sslnegotiation: 'direct' }),
      ...(requiresChannelBinding(parameters) && { Client: ChannelBoundClient }),
      fallback_application_name: 'grantquota',
      connectionTimeoutMillis: timeoutMs,
      query_timeout: timeoutMs,
      max: size,
      pipeline,
      allowExitOnIdle: true,
      onConnect: refuseReadOnly,
    });
    // A lost connection fails its running or next query. With no listener, its 'error' event would end the process.
    this.#pool.on('error', () => {});
    this.#pool.on('connect', (client) => client.on('error', () => {}));
    this.events = this.#pool;
  }

  /** The caller must release the connection. */
  async connect(): Promise<pg.PoolClient> {
    try {
      this.#transports ??= this.#readTransports();
      return await this.#connectByEither(this.#transports);
    } catch (error) {
      this.#transports = undefined;
      throw error;
    }
  }

  /** Runs one statement. If it fails, its connection is closed. */
  async query<Row extends object>(text: string, values?: unknown[]): Promise<pg.QueryResult<Row>> {
    const client = await this.connect();
    try {
      const result = await client.query<Row>(text, values);
      client.release();
      return result;
    } catch (error) {
      client.release(true);
      throw error;
    }
  }

  /** Lets the queries under way finish, and then closes their connections. */
  end(): Promise<void> {
    return this.#pool.end();
  }

  async #connectByEither([first, second]: Transports): Promise<pg.PoolClient> {
    try {
      return await this.#connectBy(first);
    } catch (refusal) {
      const { code, message } = refusal as NodeJS.ErrnoException;
      if (second === undefined || !TRANSPORT_REFUSED.test(`${code} ${message}`)) throw refusal;
      this.#transports = [second, first];
      return this.#connectBy(second).catch((error: Error) => {
        throw NO_TLS.test(error.message) ? refusal : error;
      });
    }
  }

  #connectBy(transport: Transport): Promise<pg.PoolClient> {
    this.#pool.options.ssl = transport;
    return this.#pool.connect();
  }
}

/**
 * During a failover the address can lead to a standby for a moment. A connection that was kept would stay there after
 * the address has moved on, failing every write and reading old rows.
 */
async function refuseReadOnly(client: pg.ClientBase): Promise<void> {
  const { rows } = await client.query<{ read_only: boolean }>(`select ${IS_READ_ONLY} as read_only`);
  if (rows[0]?.read_only) throw readOnlyError();
}

/** PostgreSQL has no TLS on a Unix socket, whatever `sslmode` says. */
function isUnixSocket(connectionString: string): boolean {
  return new pg.Client({ connectionString, ssl: true }).host.startsWith('/');
}
