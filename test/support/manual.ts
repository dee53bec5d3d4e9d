import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { marked, type Token } from 'marked';
import { scratchFolder } from './files.ts';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const read = (path: string) => readFileSync(join(ROOT, path), 'utf8');

/** Every Markdown token of a page, nested ones too, in reading order. */
export function tokensOf(page: string): Token[] {
  const tokens: Token[] = [];
  marked.walkTokens(marked.lexer(read(page)), (token) => void tokens.push(token));
  return tokens;
}

export type Sample = ReturnType<typeof samplesOf>[number];

export function samplesOf(page: string) {
  return tokensOf(page)
    .filter((token) => token.type === 'code')
    .map(({ lang = '', text }, index) => ({
      page,
      id: `${page}, sample ${index + 1}`,
      lang: lang.split(' ')[0],
      text,
    }));
}

/** Installs the built package, or one that this checkout has, by linking to it. */
export function linkPackage(folder: string, name: string): void {
  const link = join(folder, 'node_modules', name);
  mkdirSync(dirname(link), { recursive: true });
  symlinkSync(name === 'grantquota' ? ROOT : join(ROOT, 'node_modules', name), link, 'junction');
}

/** The folder of a project that can import the built package and everything that this checkout has installed. */
export function scratchProject(): string {
  const outer = scratchFolder();
  const folder = join(outer, 'project');
  symlinkSync(join(ROOT, 'node_modules'), join(outer, 'node_modules'), 'junction');
  linkPackage(folder, 'grantquota');
  return folder;
}
