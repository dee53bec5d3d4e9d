// One process of the everyday fleet. It runs the steps that its parent asks for.

import { sqlSettings } from 'grantquota/sql';
import { CONTENDERS } from '../contenders.js';
import { createLoad, options, profiled, untilStored } from '../load.js';

const { name, workload, url, settingsUrl, users, windowS, callsASecond, profile } = options();
const settings = settingsUrl && (await sqlSettings({ url: settingsUrl }));
const contender = await CONTENDERS[name]({ workload, url, windowS, settings });
const load = createLoad(contender, { workload, users });

/**
 * Calls on a timetable, whether or not earlier calls have ended, and gives their latencies. A latency counts from when
 * the call was due, so that it includes any wait for the event loop. Timers have a grain of 1 ms, which is included too.
 */
function onTimetable(seconds) {
  const [calls, gapMs] = [Math.ceil(seconds * callsASecond), 1000 / callsASecond];
  const latenciesMs = [];
  // The processes must not all call at the same instant.
  let dueMs = performance.now() + Math.random() * gapMs;
  let started = 0;
  return new Promise((resolve) => {
    async function call(sinceMs) {
      await load.anyGrant();
      if (latenciesMs.push(performance.now() - sinceMs) === calls) resolve(latenciesMs);
    }
    function tick() {
      for (; started < calls && dueMs <= performance.now(); started++, dueMs += gapMs) call(dueMs);
      if (started < calls) setTimeout(tick, Math.ceil(dueMs - performance.now()));
    }
    tick();
  });
}

const STEPS = {
  async warm() {
    // The peer keeps nothing in the process, so it only needs its code compiled.
    if (name === 'grantquota') await load.introduceGrantsTo(contender);
    await load.run({ calls: 5000, inFlight: 4 }, load.anyGrant);
    if (name === 'grantquota') await untilStored(users);
    await onTimetable(3);
  },
  measure: (seconds) =>
    profiled(profile, async () => {
      const before = process.cpuUsage();
      const latenciesMs = await onTimetable(seconds);
      const { user, system } = process.cpuUsage(before);
      return { cpuUs: user + system, latenciesMs, ...load.totals() };
    }),
  verify: (totals) => load.verify(1, totals),
};

process.on('message', async ({ step, input }) => process.send((await STEPS[step](input)) ?? 'done'));
process.on('disconnect', () => process.exit());
process.send('ready');
