// Names that were probably meant to be other names.

import { distance } from 'fastest-levenshtein';
import { memoize } from '../common/memoize.ts';

/** For a `word` that is known to be wrong: the known word that it is most likely a typo of, if any is close. */
export function suggest(word: string, known: readonly string[]): string | undefined {
  const apart = (other: string): number => distance(word.toLowerCase(), other.toLowerCase());
  return known.filter((other) => apart(other) <= Math.max(2, other.length / 3)).sort((a, b) => apart(a) - apart(b))[0];
}

/** In a name of this many letters, two may be wrong. In a shorter name, two letters make another word. */
const LONG_NAME = 9;

/**
 * Whether `written` looks like a slip for `name`. It is stricter than `suggest`, since `written` may be a name in its own
 * right. A slip is another case or punctuation, a wrong letter, or two swapped letters. Names that differ in a digit or
 * in a word's first letter, as `get_v1`, `set_v1` and `get_v2` do, are taken to be different.
 */
export function isNearMiss(written: string, name: string): boolean {
  const [one, other] = [spellingOf(written), spellingOf(name)];
  const [a, b] = [one.letters, other.letters];
  if (a === b) return true;
  if (Math.abs(a.length - b.length) > 2 || one.skeleton !== other.skeleton) return false;
  const edits = distance(a, b);
  return edits === 1 || (edits === 2 && (b.length >= LONG_NAME || sorted(a) === sorted(b)));
}

/** `deepSearch2` and `deep_search_2` both have the letters `deepsearch2` and the skeleton `d s 2`. */
const spellingOf = memoize((name) => {
  const spaced = name.replace(/(?<=\p{Ll})(?=\p{Lu})/gu, ' ');
  const words = spaced.toLowerCase().match(/\p{L}+|\p{N}+/gu) ?? [];
  return { letters: words.join(''), skeleton: words.map((word) => (/^\p{N}/u.test(word) ? word : word[0])).join(' ') };
});

function sorted(letters: string): string {
  return [...letters].sort().join('');
}
