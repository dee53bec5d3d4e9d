import { CLAIMS } from './claims.ts';
import { COUNTER } from './counter.ts';
import { MARKS } from './marks.ts';
import { POOL } from './pool.ts';
import { REQUESTS } from './requests.ts';
import { RULES } from './rules.ts';
import { UPKEEP } from './upkeep.ts';
import { USUAL } from './usual.ts';

/**
 * src/quota/ restated in Lua; a differential test keeps the two equal. It is text in modules, not files beside them,
 * so that it survives bundling.
 *
 * KEYS     One for each request in the batch, and one more if the batch has a mark.
 * ARGV[1]  The batch as JSON, as `encodeBatch` writes it.
 * Reply    Redis's time, one reply for each request, and the budgets begun. The time alone if the batch came too late.
 */
export const SCRIPT = `
local spread, keys = unpack, KEYS
local call, pack, unpack, sub = redis.call, struct.pack, struct.unpack, string.sub
local floor, min, max, NEVER = math.floor, math.min, math.max, math.huge

local batch = cjson.decode(ARGV[1])
local notAfter, now, lane, serial, jobs = spread(batch, 1, 5)
if not now then
  local time = call('TIME')
  now = time[1] * 1000 + floor(time[2] / 1000)
end
if now > notAfter then return { now } end

-- The number of the request that is being run.
local current = 0
-- What requests have done to budgets and slots, for the batch's mark.
local written = ''
-- A budget with no fields is either new or was lost, and the sender is told, so that it can find out which.
local begun = {}
${CLAIMS}${COUNTER}${UPKEEP}${USUAL}${MARKS}
-- Redis makes a script's functions anew for each batch, so these are made only for one that needs them.
local function longWay()
${POOL}${RULES}${REQUESTS}
return run
end

if lane and serialIn(keys[#keys], lane) >= serial then return { now } end

-- A job comes as its claims and then its op, and is left as the list of its claims.
for j = 1, #jobs do
  local job, claim = jobs[j], false
  job.op, job[#job] = job[#job], nil
  for i = #job, 1, -1 do
    claim = claimOf(claim, spread(job[i]))
    job[i] = claim
  end
  job.usual = job.op == 'charge' and claim
end

local replies, run = { now, 0, 0 }, nil
for i = 1, (#batch - 5) / 2 do
  current = i
  local job, holder = jobs[batch[4 + 2 * i]], batch[5 + 2 * i]
  local reply = holder and job.usual and admit(keys[i], job.usual, holder)
  if not reply then
    run = run or longWay()
    reply = run[job.op](keys[i], job, holder)
  end
  replies[i + 1] = reply
end
if lane then leaveMark(keys[#keys], lane, serial, written) end
replies[current + 2] = begun
return replies
`;
