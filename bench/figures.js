import { chosen, numberFrom } from './environment.js';
import { WORKLOADS } from './workloads.js';

/** Each contender's name in CONTENDERS, and in a table. */
const LABELS = {
  grantquota: 'grantquota',
  flexible: 'rate-limiter-flexible',
  tuned: 'rate-limiter-flexible, tuned',
  fastify: 'Fastify, rate-limiter-flexible',
  nginx: 'nginx, no token check',
};

/** Ratios are against the faster of these. nginx does less work, and only shows the ceiling. */
const PEERS = ['flexible', 'tuned', 'fastify'];

export function median(values) {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}

export function format(value) {
  return value.toLocaleString('en', value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}

/** Measures each name in turn, round after round, so that a slow spell of the machine hits them all. */
export async function inRounds(names, measure, rounds = 3) {
  const results = new Map(names.map((name) => [name, []]));
  for (let round = 0; round < numberFrom('ROUNDS', rounds); round++) {
    for (const [name, values] of results) values.push(await measure(name));
  }
  return results;
}

/**
 * For each workload, measures the contenders that `namesFor` gives, and prints their medians and ranges, and how many
 * times better grantquota is than the faster peer. It returns the same for the chart.
 */
export async function compare({ title, unit, namesFor, lowerIsBetter = false }, measure) {
  console.log(`\n${title} (${unit})`);
  const groups = [];
  for (const workload of chosen('WORKLOADS', WORKLOADS)) {
    const names = chosen('CONTENDERS', namesFor(workload), Object.keys(LABELS));
    const results = await inRounds(names, (name) => measure(name, workload));
    const rows = [...results].map(([name, values]) => ({ name, label: LABELS[name], value: median(values), values }));
    const timesBetter = (a, b) => (lowerIsBetter ? b.value / a.value : a.value / b.value);
    const ours = rows.find(({ name }) => name === 'grantquota');
    const [peer] = rows.filter(({ name }) => PEERS.includes(name)).sort((a, b) => 1 - timesBetter(a, b));
    const ratio = ours && peer ? `${timesBetter(ours, peer).toFixed(2)}×` : '';
    for (const row of rows) {
      const range = `${format(Math.min(...row.values))} to ${format(Math.max(...row.values))}`;
      const figures = `${format(row.value).padStart(10)}   ${range.padEnd(26)}${row === ours ? ratio : ''}`;
      console.log(`  ${(row === rows[0] ? workload : '').padEnd(9)}${row.label.padEnd(32)}${figures}`.trimEnd());
    }
    if (ratio) groups.push({ workload, ours, peer, ratio });
  }
  return { title, unit, groups };
}

export function list(title, figures) {
  console.log(`\n${title}`);
  for (const [name, value] of Object.entries(figures)) console.log(`  ${name.padEnd(52)}${format(value).padStart(10)}`);
}
