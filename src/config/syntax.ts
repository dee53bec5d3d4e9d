import {
  type Document,
  type ErrorCode,
  isAlias,
  isMap,
  isScalar,
  type Node,
  type Pair,
  type Scalar,
  visit,
} from 'yaml';
import type { PlacedFault } from './error.ts';
import { pathTo } from './paths.ts';

const INDENT = 'indent the keys of one mapping alike, follow each with ": ", and close every bracket and quote';
const QUOTE = 'put a value in quotes if it has brackets, braces or ": ", or starts with a sign such as * ! & % @';

// The parser's own messages can quote the file, and the file can hold a password.
const ADVICE: Partial<Record<ErrorCode, string>> = {
  TAB_AS_INDENT: 'is indented with a tab; indent with spaces',
  MULTIPLE_DOCS: 'starts a second YAML document; keep one, and remove this ---',
  BAD_DQ_ESCAPE: 'has a backslash inside double quotes; use single quotes',
  RESOURCE_EXHAUSTION: 'is nested too deeply to be a config',
  BAD_INDENT: `is not valid YAML; ${INDENT}`,
  MULTILINE_IMPLICIT_KEY: `is not valid YAML; ${INDENT}`,
  BAD_ALIAS: `is not valid YAML; ${QUOTE}`,
  BAD_SCALAR_START: `is not valid YAML; ${QUOTE}`,
  TAG_RESOLVE_FAILED: `is not valid YAML; ${QUOTE}`,
};

/** The first thing that YAML could not parse. Later ones mostly follow from it. */
export function parseFaults(document: Document, text: string): PlacedFault[] {
  const first = document.errors[0] ?? document.warnings[0];
  if (!first) return [];
  const offset = Math.min(first.pos[0], text.trimEnd().length);
  const line = text.split('\n')[text.slice(0, offset).split('\n').length - 1] ?? '';
  const key = /^[\s-]*(\w+):\s/.exec(line)?.[1];
  const message = pasteMistake(line) ?? ADVICE[first.code] ?? `is not valid YAML; ${INDENT}; ${QUOTE}`;
  return [{ offset, path: key ? [key] : [], message }];
}

/** Text that YAML accepts, but does not read as its writer meant. */
export function likelyMistakes(document: Document, text: string): PlacedFault[] {
  const faults: PlacedFault[] = [];
  const anchors = new Set<string | undefined>();
  visit(document, {
    Node(role, node, ancestors) {
      const fault = (at: Node, message: string | undefined, ...below: string[]): void => {
        if (message) faults.push({ offset: at.range?.[0] ?? 0, path: [...pathTo(node, ancestors), ...below], message });
      };
      if (isAlias(node) && !anchors.has(node.source)) {
        fault(node, 'starts with *, but names no anchor above; put it in quotes if it is text');
      }
      anchors.add(node.anchor);
      if (isScalar(node) && node.type === 'PLAIN') {
        const above = ancestors.at(-2);
        const inBraces = role === 'value' && isMap(above) && above.flow === true;
        const slip = role === 'key' ? keySlip(ancestors.at(-1) as Pair<Scalar>) : valueSlip(node, inBraces, text);
        fault(node, pasteMistake(node.source ?? '') ?? slip);
      }
      if (!isMap<Scalar<string>>(node)) return;
      const seen = new Set<string>();
      for (const { key } of node.items) {
        if (seen.has(key.value)) fault(key, 'is set twice; keep one of the two', key.value);
        seen.add(key.value);
      }
    },
  });
  return faults;
}

/** Describes stray characters that come along when YAML is pasted from a web page, a chat or a word processor. */
function pasteMistake(written: string): string | undefined {
  if (written.startsWith('```')) return 'is a Markdown fence; remove the lines that start with ```';
  if (/(^|[:[,-]\s+)[“”„‘’]/.test(written)) return 'has curly quotes; use straight ones (" or \')';
  if (/^\s*[\u00A0\u202F\u3000]|[:,-][\u00A0\u202F\u3000]|[\u00A0\u202F\u3000]$/.test(written.slice(0, 1000))) {
    return 'has a non-breaking or wide space; use ordinary spaces';
  }
  return /[\u200B\uFEFF]/.test(written) ? 'has an invisible zero-width character; type it again' : undefined;
}

function keySlip({ key: { source = '' }, value }: Pair<Scalar>): string | undefined {
  const runsOn = value === null ? /^\w+[:=]/ : /^\w+[:=]\w+:\/\//;
  return runsOn.test(source) ? 'needs a colon and a space before its value' : undefined;
}

function valueSlip({ source = '', range }: Scalar, inBraces: boolean, text: string): string | undefined {
  const end = range?.[1] ?? 0;
  if (inBraces && /^(\$\s*)?\d+$/.test(source) && /^,\d/.test(text.slice(end, end + 2))) {
    const advice = source.startsWith('$')
      ? '$1000 for $1,000 and $2.50 for $2,50'
      : '1000 for 1,000 and 12.5% for 12,5%';
    return `is cut short by its comma, which ends a value inside { }; write ${advice}`;
  }
  return /^\d{1,3}\.\d{3}$/.test(source) ? `${source} is ambiguous; write a whole number in digits alone` : undefined;
}
