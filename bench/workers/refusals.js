import { grantquota } from '../contenders.js';
import { createLoad, finish, options } from '../load.js';

const contender = await grantquota({ ...options(), limits: { user: 100, operator: 1000 } });
const load = createLoad(contender, 1, ['runaway']);
await load.rateOver(2, 1);
const rate = await load.rateOver(3, 1);
if ((await contender.counted('user-0')) !== 50) throw new Error('the runaway did not get exactly its share');
finish(rate);
