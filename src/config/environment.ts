import { type Document, visit } from 'yaml';
import type { PlacedFault } from './error.ts';
import { pathTo } from './paths.ts';

export type Environment = Readonly<Record<string, string | undefined>>;

// Unicode sets these two code points aside for a program's internal use.
const OPEN = '\uFDD0';
const CLOSE = '\uFDD1';
const MASKED_REFERENCE = new RegExp(`(\\$?)\\$${OPEN}(.*?)${CLOSE}`, 'g');

/**
 * Replaces the braces of each `${NAME}`, which YAML would take for syntax inside `{ }` and `[ ]`. Offsets do not
 * change.
 */
export function maskReferences(text: string): string {
  return text.replace(/\$\{([^{}\n]*)\}/g, `$$${OPEN}$1${CLOSE}`);
}

/**
 * Fills in each masked reference. The document is parsed already, so no variable can change its shape. `$${NAME}` gives
 * the text `${NAME}`.
 */
export function fillReferences(document: Document, environment: Environment): PlacedFault[] {
  const faults: PlacedFault[] = [];
  visit(document, {
    Scalar(role, node, ancestors) {
      if (typeof node.value !== 'string') return;
      const fault = (message: string): string => {
        faults.push({
          offset: node.range?.[0] ?? 0,
          path: pathTo(node, role === 'key' ? ancestors.slice(0, -1) : ancestors),
          message,
        });
        return '';
      };
      if (node.value.includes('${')) fault(`has a \${ with no closing brace; write \${NAME}`);
      node.value = node.value.replace(MASKED_REFERENCE, (_, escaped: string, name: string) => {
        if (escaped) return `\${${name}}`;
        if (role === 'key') return fault('a key cannot come from the environment; write it out');
        if (!/^[A-Za-z_]\w*$/.test(name)) return fault(`write \${NAME} with a variable's name alone, and no default`);
        const value = Object.hasOwn(environment, name) ? environment[name] : undefined;
        if (value) return value;
        return fault(`the environment variable ${name} is ${value === '' ? 'empty' : 'not set'}; give it a value`);
      });
    },
  });
  return faults;
}
