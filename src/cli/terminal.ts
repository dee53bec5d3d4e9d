/** Lays rows out in columns. A column that holds numbers or money is aligned to the right. */
export function table(rows: readonly (readonly (string | number)[])[]): string[] {
  const columns = (rows[0] ?? []).map((_, index) => ({
    width: rows.reduce((widest, row) => Math.max(widest, String(row[index]).length), 0),
    numeric: rows.some((row) => typeof row[index] === 'number' || /^\$[\d,.]+$/.test(`${row[index]}`)),
  }));
  return rows.map((row) => {
    const cells = columns.map(({ width, numeric }, index) => {
      const text = String(row[index]);
      return numeric ? text.padStart(width) : text.padEnd(width);
    });
    return `  ${cells.join('   ')}`.trimEnd();
  });
}

/**
 * Replaces control and formatting characters with `\uXXXX` escapes. Such characters could command a terminal, start a
 * new line, hide text or reverse it. The escapes are JSON's, so compact JSON keeps its meaning.
 */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) =>
    character.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
  );
}
