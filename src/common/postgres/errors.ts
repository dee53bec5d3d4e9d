const UNVERIFIED = 'or write sslmode=no-verify to send the password to a server that is not verified';

/** Errors that waiting will not cure, by their code or their message. The first match counts. */
const ADVICE: readonly (readonly [RegExp, string])[] = [
  [/pg_hba\.conf/, "check sslmode in the URL, and that the server's pg_hba.conf lets this user in from this host"],
  [
    /^ERR_TLS_CERT_ALTNAME/,
    `connect by a name in the certificate, use sslmode=verify-ca with sslrootcert, ${UNVERIFIED}`,
  ],
  [/client certificate|certificate required|^ERR_OSSL/, 'check sslcert, sslkey and sslpassword in the URL'],
  [/^28|password/, 'check the user name and password'],
  [/^3D000|no such database/, 'check the name of the database'],
  [
    /^(42501|3F000)/,
    'run `grantquota migrate` as a user that may create tables and functions in the schema, and grant this user the use of them',
  ],
  [/^25006/, 'this is a read-only standby, so give the URL of its primary'],
  [/^40001/, 'set default_transaction_isolation to read committed for this user'],
  [/certificate/, `give the certificate of the server's authority as sslrootcert in the URL, ${UNVERIFIED}`],
  [/does not support SSL|SSL required/, 'check sslmode in the URL'],
];

/** What to do about an error from PostgreSQL or its driver. Nothing if the error may pass by itself. */
export function adviceFor(error: unknown): string | undefined {
  const { code = '', message } = error as NodeJS.ErrnoException;
  return ADVICE.find(([pattern]) => pattern.test(`${code} ${message}`))?.[1];
}

/** SQL that is true on a standby, and on a primary that has been set to refuse writes. */
export const IS_READ_ONLY = "current_setting('transaction_read_only')::boolean";

/** The error has the SQLSTATE with which a read-only server refuses a write. */
export function readOnlyError(): Error {
  return Object.assign(new Error('the server is read-only'), { code: '25006' });
}
