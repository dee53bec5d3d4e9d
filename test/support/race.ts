import { fork } from 'node:child_process';
import { once } from 'node:events';

/** Runs each job in a process of its own, all starting together, and says how many calls passed in all. */
export async function race(jobs) {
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
    return (await ask(() => 'go')).reduce((sum, passed) => sum + passed);
  } finally {
    for (const racer of racers) racer.kill();
  }
}
