export const INPUT_KINDS = [
  'input',
  'cachedInput',
  'cacheWrite',
  'cacheWrite1h',
  'audioInput',
  'cachedAudioInput',
  'imageInput',
  'videoInput',
] as const;

/** Reasoning is billed as `output`. */
export const OUTPUT_KINDS = ['output', 'audioOutput', 'imageOutput', 'videoOutput'] as const;

/** What is billed by the use, and not by the token. `request` is a fee that every call to the model pays. */
export const FEES = ['webSearch', 'fileSearch', 'codeInterpreter', 'request'] as const;

export type Fee = (typeof FEES)[number];

export type Kind = (typeof INPUT_KINDS)[number] | (typeof OUTPUT_KINDS)[number] | Fee;

export function isFee(kind: string): kind is Fee {
  return FEES.includes(kind as Fee);
}

/** What a call used, by what it is billed as. Each token is counted under one kind only. */
export type Usage = Readonly<Partial<Record<Kind, number>>>;

export function inputTokens(usage: Usage): number {
  return INPUT_KINDS.reduce((sum, kind) => sum + (usage[kind] ?? 0), 0);
}

export function outputTokens(usage: Usage): number {
  return OUTPUT_KINDS.reduce((sum, kind) => sum + (usage[kind] ?? 0), 0);
}

/** Divides a total among the parts that it includes, and counts the rest as `rest`. The parts never exceed the total. */
export function divide(total: number, rest: Kind, parts: Usage): Usage {
  const usage: Partial<Record<Kind, number>> = {};
  let left = total;
  for (const kind of Object.keys(parts) as Kind[]) {
    const count = Math.min(parts[kind] ?? 0, left);
    if (count <= 0) continue;
    usage[kind] = count;
    left -= count;
  }
  usage[rest] = left;
  return usage;
}
