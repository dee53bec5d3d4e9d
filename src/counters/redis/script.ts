import { ALL_AGENTS, MAX_HUNGRY } from '../../quota/pool.ts';
import { SLOT_WAIT_MS } from '../../quota/rules.ts';

/** No lease lasts longer, so units that one process does not spend are soon free for the others. */
export const MAX_LEASE_MS = 1000;

/**
 * src/quota/ restated in Lua, function for function; a differential test keeps the two equal.
 *
 * KEYS     One hash for each request in the batch. Its fields are `p <limit>` for the person, `a <limit>` for all
 *          agents and `g <limit> <agent>` for a grant. Each value is a `Counter`, as little-endian doubles.
 * ARGV[1]  The batch as JSON, as protocol.ts writes it.
 * Reply    Redis's time, then one list for each request. The time alone if the batch came too late to be run.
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

---- Counters. Entries start at byte 17, and take 16 bytes each.

local EMPTY = pack('<dd', 0, 0)

local function heldAt(counter, at)
  if #counter == 16 then return 0 end
  local held, _, expiresAt, units = unpack('<dddd', counter)
  local i = 17
  while expiresAt <= at do
    held, i = held - units, i + 16
    if i > #counter then return 0 end
    expiresAt, units = unpack('<dd', counter, i)
  end
  return held, expiresAt
end

local function hungryUntil(counter)
  return (unpack('<d', counter, 9))
end

local function lastExpiry(counter)
  return #counter > 16 and unpack('<d', counter, #counter - 15) or 0
end

-- Returns the new counter, and whether it has a new entry.
local function add(counter, units, expiresAt, grainMs)
  local total, hungry = unpack('<dd', counter)
  local first, i = 17, #counter - 15
  while first <= i do
    local at, held = unpack('<dd', counter, first)
    if at > now then break end
    total, first = total - held, first + 16
  end

  local grainStart = floor(expiresAt / grainMs) * grainMs
  local at, before
  while i >= first do
    at, before = unpack('<dd', counter, i)
    if at < grainStart + grainMs then break end
    i = i - 16
  end

  if i >= first and at >= grainStart then
    local after = max(0, before + units)
    local entry = after > 0 and pack('<dd', units > 0 and max(at, expiresAt) or at, after) or ''
    return pack('<dd', total + after - before, hungry) .. sub(counter, first, i - 1) .. entry .. sub(counter, i + 16)
  elseif units > 0 then
    local entry = pack('<dd', expiresAt, units)
    return pack('<dd', total + units, hungry) .. sub(counter, first, i + 15) .. entry .. sub(counter, i + 16), true
  end
  return counter
end

local function withHunger(counter, untilAt)
  return sub(counter, 1, 8) .. pack('<d', untilAt) .. sub(counter, 17)
end

---- Pools. One is loaded for one holder: an agent's id, or false for the person.

local function open(key, claim, holder)
  local field = holder and claim.grantField .. holder or claim.personField
  local found = call('HMGET', key, claim.personField, claim.agentsField, field)
  return {
    key = key, claim = claim, holder = holder, field = field,
    person = found[1] or EMPTY, agents = found[2] or EMPTY, own = found[3] or EMPTY, scope = 0,
  }
end

-- The other grants by agent. Reading them means reading the whole hash, so this also drops its idle fields.
local function others(pool)
  if not pool.others then
    pool.others = {}
    local prefix, fields = pool.claim.grantField, call('HGETALL', pool.key)
    for i = 1, #fields, 2 do
      local field, counter = fields[i], fields[i + 1]
      if lastExpiry(counter) <= now and hungryUntil(counter) <= now then
        call('HDEL', pool.key, field)
      elseif field ~= pool.field and sub(field, 1, #prefix) == prefix then
        pool.others[sub(field, #prefix + 1)] = counter
      end
    end
  end
  return pool.others
end

-- Never shortens the key's life: it may hold a longer limit, also one of an earlier plan.
local function keepUntil(key, at)
  if call('PTTL', key) < at - now then call('PEXPIRE', key, at - now) end
end

local function markHungry(pool)
  if pool.holder == '${ALL_AGENTS}' then return end
  local claim, before = pool.claim, hungryUntil(pool.own)
  if before <= now then
    local hungry = 0
    for _, grant in pairs(others(pool)) do
      if hungryUntil(grant) > now then hungry = hungry + 1 end
    end
    if hungry >= ${MAX_HUNGRY} then return end
  end
  pool.own = withHunger(pool.own, claim.hungryUntil)
  pool.agents = withHunger(pool.agents, max(hungryUntil(pool.agents), claim.hungryUntil))
  call('HSET', pool.key, pool.field, pool.own, claim.agentsField, pool.agents)
  keepUntil(pool.key, claim.hungryUntil)
  -- No wait runs past the present window, so only hunger that would have ended within it is news to the others.
  return before <= claim.expiresAt
end

local function take(pool, units, expiresAt)
  if units == 0 or expiresAt <= now then return end
  local claim, before, grew = pool.claim, pool.own, nil
  pool.own, grew = add(before, units, expiresAt, claim.grainMs)
  if not pool.holder then
    pool.person = pool.own
    if pool.own ~= before then call('HSET', pool.key, pool.field, pool.own) end
  elseif pool.own ~= before then
    if units < 0 then units = heldAt(pool.own, now) - heldAt(before, now) end
    before = pool.agents
    pool.agents, grew = add(before, units, expiresAt, claim.grainMs)
    call('HSET', pool.key, pool.field, pool.own, claim.agentsField, pool.agents)
    -- Once a window, clear away the grants of agents that have gone.
    local windowMs = claim.perMs or 1
    if grew and #before > 16 and floor(lastExpiry(before) / windowMs) < floor(expiresAt / windowMs) then
      others(pool)
    end
    if claim.ends and units > 0 and hungryUntil(pool.own) > now then markHungry(pool) end
  end
  if grew then keepUntil(pool.key, expiresAt + claim.grainMs) end
end

---- Rules

local function fairPart(pool, capacity, at)
  local hungry, quiet = 0, {}
  for _, grant in pairs(others(pool)) do
    local held = heldAt(grant, at)
    if hungryUntil(grant) > at then hungry = hungry + 1 elseif held > 0 then quiet[#quiet + 1] = held end
  end
  if hungry == 0 then return NEVER end

  local members = 1 + hungry + #quiet
  local sharing, spare = members, floor(9 * capacity / 10)
  table.sort(quiet)
  for _, held in ipairs(quiet) do
    if held * sharing >= spare then break end
    spare, sharing = spare - held, sharing - 1
  end
  return floor(max(capacity / members, spare / sharing))
end

-- Also returns what the holder holds, what the user holds, and when the holder's oldest units expire.
local function room(pool, at, manyCalls)
  local claim = pool.claim
  local person, agents = heldAt(pool.person, at), heldAt(pool.agents, at)
  local held, nextExpiry = heldAt(pool.own, at)
  local most
  if not pool.holder then
    most = claim.size - person - min(agents, claim.ceiling)
  else
    local capacity = min(claim.ceiling, claim.size - person)
    local free = capacity - agents
    local firstCall = held == 0 and 1 or 0
    most = min(claim.allowance - held, free)
    if agents > held then most = min(most, max(firstCall, floor((9 * free - held) / 10))) end
    if most > 0 and hungryUntil(pool.agents) > at and (held > 0 or manyCalls) then
      most = min(most, max(firstCall, fairPart(pool, capacity, at) - held))
    end
  end
  return most > 0 and most or 0, held, person + agents, nextExpiry
end

local function waitFor(pool, units)
  if pool.claim.concurrent then return ${SLOT_WAIT_MS} end
  local early, late = now, max(lastExpiry(pool.person), lastExpiry(pool.agents))
  while late - early > 1 do
    local middle = early + floor((late - early) / 2)
    if units <= room(pool, middle) then late = middle else early = middle end
  end
  return late - now
end

local GRANT, AGENTS, USER = 1, 2, 3

-- If the call does not fit, sets the pool's scope, and its waitMs unless the call can never fit. Returns the room.
local function judge(pool)
  local claim, most, held, used = pool.claim, room(pool, now)
  local units = claim.units
  if units <= most then return most end

  if units <= claim.allowance then pool.waitMs = waitFor(pool, units) end
  if not pool.holder then
    pool.scope = USER
  elseif units > claim.allowance - held then
    pool.scope = GRANT
  else
    pool.news = markHungry(pool)
    pool.scope = units > claim.size - used and USER or AGENTS
  end
  return most
end

---- Requests. protocol.ts reads their replies.

local function decide(key, claims, holder, admitted)
  local pools, reply = {}, { 0 }
  for i = 1, #claims do
    local pool = open(key, claims[i], holder)
    judge(pool)
    if pool.scope > 0 and not pool.claim.shadow then admitted = false end
    pools[i] = pool
  end
  for i = 1, #pools do
    local pool, claim, n = pools[i], claims[i], #reply
    if admitted and pool.scope == 0 then take(pool, claim.units, claim.expiresAt) end
    if admitted or pool.news then reply[1] = 1 end
    local remaining, held, used, nextExpiry = room(pool, now, true)
    local resetMs = pool.waitMs or remaining == 0 and waitFor(pool, 1) or (nextExpiry or claim.expiresAt) - now
    reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4], reply[n + 5] = pool.scope, held, used, remaining, resetMs
  end
  return reply
end

local run = {}

function run.charge(key, claims, holder)
  return decide(key, claims, holder, true)
end

function run.peek(key, claims, holder)
  return decide(key, claims, holder, false)
end

-- A block is at most an eighth of the room. It is charged as of the lease's end, which lies within the present
-- twentieth or calendar period. A block of one call is charged as of now.
function run.lease(key, claims, holder)
  local claim = claims[1]
  local pool = open(key, claim, holder)
  local most = judge(pool)
  if pool.scope > 0 then return { 0, pool.waitMs or 0, most } end

  local units, expiresAt, leaseMs = max(claim.units, min(claim.wanted, floor(most / 8))), claim.expiresAt, 0
  if units > claim.units then
    leaseMs = min(${MAX_LEASE_MS}, (claim.ends and expiresAt - now or claim.grainMs - expiresAt % claim.grainMs) - 1)
  end
  take(pool, units, claim.ends and expiresAt or expiresAt + leaseMs)
  return { units, leaseMs, most - units }
end

function run.amend(key, claims, holder)
  for _, claim in ipairs(claims) do take(open(key, claim, holder), claim.units, claim.heldUntil) end
  return {}
end

function run.usage(key, claims)
  local reply = {}
  for i, claim in ipairs(claims) do
    local pool = open(key, claim, false)
    local use = { (heldAt(pool.person, now)) }
    for agent, grant in pairs(others(pool)) do
      local held = heldAt(grant, now)
      if held > 0 then use[#use + 1] = { agent, held } end
    end
    reply[i] = use
  end
  return reply
end

for _, job in ipairs(batch.jobs) do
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

local replies, jobs, requests = { now }, batch.jobs, batch.requests
for i = 1, #KEYS do
  local job = jobs[requests[2 * i - 1]]
  replies[i + 1] = run[job.op](KEYS[i], job.claims, requests[2 * i])
end
return replies
`;
