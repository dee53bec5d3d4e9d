export function median(values) {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}

export function format(value) {
  return value.toLocaleString('en', value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}

/** Measures each contender in turn, round after round, so that a slow spell of the machine hits them all. */
export async function inRounds(names, measure) {
  const results = new Map(names.map((name) => [name, []]));
  for (let round = 0; round < Number(process.env.ROUNDS ?? 5); round++) {
    for (const [name, values] of results) values.push(await measure(name));
  }
  return results;
}

/** Prints medians, spread and how many times better the first contender is, and returns that for the chart. */
export function compare(title, unit, results, { lowerIsBetter = false } = {}) {
  const rows = [...results].map(([name, values]) => ({ name, value: median(values), values }));
  console.log(`\n${title} (${unit})`);
  for (const { name, value, values } of rows) {
    const ratio = lowerIsBetter ? value / rows[0].value : rows[0].value / value;
    const spread = `${format(Math.min(...values))} to ${format(Math.max(...values))}`;
    console.log(`  ${name.padEnd(34)}${format(value).padStart(10)}   ${spread.padEnd(24)}${ratio.toFixed(2)}×`);
  }
  return { title, unit, rows };
}

export function list(title, figures) {
  console.log(`\n${title}`);
  for (const [name, value] of Object.entries(figures)) console.log(`  ${name.padEnd(52)}${format(value).padStart(10)}`);
}
