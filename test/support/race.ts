import { fork } from 'node:child_process';
import { once } from 'node:events';

/** Runs each job in a process of its own, all starting together, and says how many calls passed in all. */
export async function race(jobs) {
  return total(await admissionsOf(jobs));
}

export const total = (admissions) => admissions.reduce((sum, { passed }) => sum + passed, 0);

/** Like `race`, but gives `{ from, to, passed }` for each round of calls. It rejects if any process had an outage. */
export async function admissionsOf(jobs) {
  const racers = jobs.map(() => fork(new URL('./racer.js', import.meta.url), { execArgv: [] }));
  const ask = (messageFor) =>
    Promise.all(
      racers.map(async (racer, index) => {
        racer.send(messageFor(index));
        return (await once(racer, 'message'))[0];
      }),
    );
  try {
    await ask((index) => jobs[index]);
    const reports = await ask(() => 'go');
    const outages = reports.flatMap(({ outages }) => outages);
    if (outages.length > 0) throw new Error(`the race had outages: ${outages.join('; ')}`);
    return reports.flatMap(({ admissions }) => admissions);
  } finally {
    for (const racer of racers) racer.kill();
  }
}
