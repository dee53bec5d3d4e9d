import { toDotPath } from 'zod/v4/core';
import { redactUrl } from '../common/redact.ts';
import type { Fault } from '../policy/faults.ts';

/** A fault at a place in the config file's text. */
export interface PlacedFault extends Fault {
  readonly offset: number;
}

/** A config file that cannot be used. The message is complete as it stands, with one line for each fault. */
export class ConfigError extends Error {
  override readonly name = 'ConfigError';
}

const MAX_FAULTS_SHOWN = 20;

/** Lists faults in file order as `file:line: key: message`, which editors and CI turn into links. */
export function errorFor(file: string, text: string, faults: readonly PlacedFault[]): ConfigError {
  const lines = faults
    .toSorted((a, b) => a.offset - b.offset)
    .slice(0, MAX_FAULTS_SHOWN)
    .map(({ offset, path, message }) => {
      const line = text.slice(0, offset).split('\n').length;
      return [`${file}:${line}`, shownPath(path), message].filter(Boolean).join(': ');
    });
  if (faults.length > lines.length) lines.push(`${file}: and ${faults.length - lines.length} more faults`);
  return new ConfigError(lines.join('\n'));
}

/** A slip such as `url:https://…`, with no space, makes a key of a whole URL. */
function shownPath(path: Fault['path']): string {
  return toDotPath(path.map((key) => (typeof key === 'string' ? redactUrl(key) : key)));
}
