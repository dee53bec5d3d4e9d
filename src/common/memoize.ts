const MAX_ENTRIES = 1000;
const MAX_TEXT_LENGTH = 256;

/** Remembers the results of a pure function of a short text. Its memory is bounded, so clients may choose the texts. */
export function memoize<Result>(compute: (text: string) => Result): (text: string) => Result {
  const results = new Map<string, Result>();
  return (text) => {
    if (text.length > MAX_TEXT_LENGTH) return compute(text);
    const known = results.get(text);
    if (known !== undefined) return known;
    if (results.size === MAX_ENTRIES) results.clear();
    const result = compute(text);
    results.set(text, result);
    return result;
  };
}
