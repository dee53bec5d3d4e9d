import { chosen, numberFrom } from './environment.js';
import { WORKLOADS } from './workloads.js';

/** Each contender's name in CONTENDERS, and in a table. */
export const LABELS = {
  grantquota: 'grantquota',
  flexible: 'rate-limiter-flexible',
  tuned: 'rate-limiter-flexible, tuned',
  fastify: 'Fastify, rate-limiter-flexible',
  'express-rate-limit': 'express-rate-limit, twice',
  nginx: 'nginx, no token check',
};

/** Ratios are against the faster of these. nginx does less work, and only shows the ceiling. */
const PEERS = ['flexible', 'tuned', 'fastify', 'express-rate-limit'];

export function percentile(values, percent) {
  return values.toSorted((a, b) => a - b)[Math.floor((values.length * percent) / 100)];
}

export const median = (values) => percentile(values, 50);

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
 *
 * `beside` has the units of more figures from the same runs, in which lower is better. `measure` then gives an array,
 * with the main figure first. A figure that a contender lacks is undefined.
 */
export async function compare(table, measure) {
  const { title, unit, namesFor, lowerIsBetter = false, beside = [], workloads = WORKLOADS, rounds } = table;
  console.log(`\n${title} (${unit})`);
  const groups = [];
  for (const workload of chosen('WORKLOADS', workloads, WORKLOADS)) {
    const names = chosen('CONTENDERS', namesFor(workload), Object.keys(LABELS));
    const results = [...(await inRounds(names, (name) => measure(name, workload), rounds))];
    const figure = (index) => results.map(([name, runs]) => [name, runs.map((run) => [run].flat()[index])]);
    const group = printRows(workload, figure(0), lowerIsBetter);
    if (group.ratio) groups.push(group);
    for (const [index, otherUnit] of beside.entries()) {
      console.log(`${''.padEnd(9)}(${otherUnit})`);
      printRows('', figure(index + 1), true);
    }
  }
  return { title, unit, groups };
}

function printRows(workload, results, lowerIsBetter) {
  const rows = results
    .filter(([, values]) => !values.includes(undefined))
    .map(([name, values]) => ({ name, label: LABELS[name], value: median(values), values }));
  const timesBetter = (a, b) => (lowerIsBetter ? b.value / a.value : a.value / b.value);
  const ours = rows.find(({ name }) => name === 'grantquota');
  const [peer] = rows.filter(({ name }) => PEERS.includes(name)).sort((a, b) => 1 - timesBetter(a, b));
  const ratio = ours && peer ? `${timesBetter(ours, peer).toFixed(2)}×` : '';
  for (const row of rows) {
    const range = `${format(Math.min(...row.values))} to ${format(Math.max(...row.values))}`;
    const figures = `${format(row.value).padStart(10)}   ${range.padEnd(26)}${row === ours ? ratio : ''}`;
    console.log(`  ${(row === rows[0] ? workload : '').padEnd(9)}${row.label.padEnd(32)}${figures}`.trimEnd());
  }
  return { workload, ours, peer, ratio };
}

export function list(title, figures) {
  console.log(`\n${title}`);
  for (const [name, value] of Object.entries(figures)) console.log(`  ${name.padEnd(52)}${format(value).padStart(10)}`);
}
