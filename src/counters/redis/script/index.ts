import { COUNTER } from './counter.ts';
import { POOL } from './pool.ts';
import { REQUESTS } from './requests.ts';
import { RULES } from './rules.ts';

/**
 * src/quota/ restated in Lua; a differential test keeps the two equal. It is text in modules, not files beside them,
 * so that it survives bundling.
 *
 * KEYS     One hash for each request in the batch.
 * ARGV[1]  The batch as JSON, as protocol.ts writes it.
 * Reply    Redis's time, then one reply for each request. The time alone if the batch came too late to be run.
 */
export const SCRIPT = `
local call, pack, unpack, sub = redis.call, struct.pack, struct.unpack, string.sub
local floor, min, max, NEVER = math.floor, math.min, math.max, math.huge

local batch = cjson.decode(ARGV[1])
local now = batch.now
if not now then
  local time = call('TIME')
  now = time[1] * 1000 + floor(time[2] / 1000)
end
if now > batch.notAfter then return { now } end
${COUNTER}${POOL}${RULES}${REQUESTS}
for _, job in ipairs(batch.jobs) do
  job.run = run[job.op]
  for _, claim in ipairs(job.claims) do
    claim.personField, claim.agentsField = 'p ' .. claim.key, 'a ' .. claim.key
    claim.grantField = 'g ' .. claim.key .. ' '
    if claim.ends then
      local i = claim.ends[1] > now and 1 or 2
      claim.expiresAt, claim.hungryUntil = claim.ends[i], claim.ends[i + 1]
    else
      claim.expiresAt, claim.hungryUntil = now + claim.perMs, now + 2 * claim.perMs
    end
  end
end

local replies, keys, jobs, requests = { now }, KEYS, batch.jobs, batch.requests
for i = 1, #keys do
  local job = jobs[requests[2 * i - 1]]
  replies[i + 1] = job.run(keys[i], job.claims, requests[2 * i])
end
return replies
`;
