import { COUNTER } from './counter.ts';
import { MARKS } from './marks.ts';
import { POOL } from './pool.ts';
import { REQUESTS } from './requests.ts';
import { RULES } from './rules.ts';

/**
 * src/quota/ restated in Lua; a differential test keeps the two equal. It is text in modules, not files beside them,
 * so that it survives bundling.
 *
 * KEYS     One for each request in the batch, and one more if the batch has a mark.
 * ARGV[1]  The batch as JSON, as protocol.ts writes it.
 * Reply    Redis's time, one reply for each request, and the budgets begun. The time alone if the batch came too late.
 */
export const SCRIPT = `
local spread = unpack
local call, pack, unpack, sub = redis.call, struct.pack, struct.unpack, string.sub
local floor, min, max, NEVER = math.floor, math.min, math.max, math.huge

local batch = cjson.decode(ARGV[1])
local now = batch.now
if not now then
  local time = call('TIME')
  now = time[1] * 1000 + floor(time[2] / 1000)
end
if now > batch.notAfter then return { now } end
${COUNTER}${POOL}${RULES}${REQUESTS}${MARKS}
if batch.lane and serialIn(KEYS[#KEYS], batch.lane) >= batch.serial then return { now } end

local function expiryOf(claim, at)
  local ends, grainMs = claim.ends, claim.grainMs
  if ends then return ends[1] > at and ends[1] or ends[2] > at and ends[2] or ends[3] end
  return claim.aligned and (floor((at + claim.perMs) / grainMs) + 1) * grainMs - 1 or at + claim.perMs
end

for _, job in ipairs(batch.jobs) do
  job.run = run[job.op]
  for _, claim in ipairs(job.claims) do
    claim.personField, claim.agentsField = 'p ' .. claim.key, 'a ' .. claim.key
    claim.grantField = 'g ' .. claim.key .. ' '
    claim.expiresAt = expiryOf(claim, now)
    claim.hungryUntil = expiryOf(claim, claim.expiresAt)
  end
end

local replies, keys, jobs, requests = { now }, KEYS, batch.jobs, batch.requests
for i = 1, #requests / 2 do
  current = i
  local job = jobs[requests[2 * i - 1]]
  replies[i + 1] = job.run(keys[i], job.claims, requests[2 * i])
end
if batch.lane then leaveMark(KEYS[#KEYS], batch.lane, batch.serial, written) end
replies[#replies + 1] = begun
return replies
`;
