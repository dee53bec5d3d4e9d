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

/**
 * What is billed by the use, and not by the token. `otherTool` is paid once by a call that offers a paid tool whose
 * uses cannot be counted, such as Google Maps. `request` is a fee that every call to the model pays.
 */
export const FEES = ['webSearch', 'fileSearch', 'codeInterpreter', 'otherTool', 'request'] as const;

export type Fee = (typeof FEES)[number];

export type Kind = (typeof INPUT_KINDS)[number] | (typeof OUTPUT_KINDS)[number] | Fee;

export function isFee(kind: string): kind is Fee {
  return FEES.includes(kind as Fee);
}

/** What a call used, by what it is billed as. Each token is counted under one kind only. */
export type Usage = Readonly<Partial<Record<Kind, number>>>;

const SIDES: Partial<Record<string, 'input' | 'output'>> = Object.fromEntries([
  ...INPUT_KINDS.map((kind) => [kind, 'input']),
  ...OUTPUT_KINDS.map((kind) => [kind, 'output']),
]);

/** Loops over the few kinds that `usage` has, since to look for a missing key is slow. */
function tokensOn(side: 'input' | 'output', usage: Usage): number {
  let sum = 0;
  for (const kind in usage) if (SIDES[kind] === side) sum += usage[kind as Kind] ?? 0;
  return sum;
}

export function inputTokens(usage: Usage): number {
  return tokensOn('input', usage);
}

export function outputTokens(usage: Usage): number {
  return tokensOn('output', usage);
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
