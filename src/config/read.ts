import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { ConfigError } from './error.ts';

const MAX_BYTES = 1024 * 1024;

const READ_FAULTS: Record<string, string> = {
  ENOENT: 'no such file; name another with --config, or write a starter with `grantquota init`',
  EISDIR: 'is a directory; name the YAML file in it',
  EACCES: 'this user has no permission to read it',
  ERR_ENCODING_INVALID_ENCODED_DATA: 'is not UTF-8 text; save it as UTF-8',
};

export async function readText(file: string): Promise<string> {
  try {
    const bytes = await buffer(createReadStream(file, { end: MAX_BYTES }));
    if (bytes.length > MAX_BYTES) throw new Error('is larger than 1 MiB, the limit for a config file');
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch (cause) {
    const { code = '', message } = cause as NodeJS.ErrnoException;
    throw new ConfigError(`${file}: ${READ_FAULTS[code] ?? message}`, { cause });
  }
}
