// Run by node.test.ts, in a process of its own. Its argument says whether the timers are fake during the import.
import { mock, test } from 'node:test';

const { timers } = mock;
if (process.argv[2] === 'fake') timers.enable();
const { play, SETUPS } = await import('./scenarios.js');
timers.reset();

const tick = (ms) => timers.tick(ms);
const common = { off: () => timers.reset(), advance: tick };
const KINDS = {
  'tick, from 1970': { ...common, on: () => timers.enable(), move: tick },
  setTime: {
    ...common,
    on: () => timers.enable({ now: Date.UTC(2040, 0, 15) }),
    move: (ms) => timers.setTime(Date.now() + ms),
  },
  'a real Date': { ...common, on: () => timers.enable({ apis: ['setTimeout', 'setInterval'] }), fakesDate: false },
};

for (const [name, kind] of Object.entries(KINDS))
  for (const [when, store] of SETUPS) test(`${name}, ${when}, ${store}`, () => play(kind, when, store));
