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
