/** No lease lasts longer, so units that one process does not spend are soon free for the others. */
export const MAX_LEASE_MS = 1000;

/** One function for each kind of request. protocol.ts reads their replies. */
export const REQUESTS = `
local function decide(key, claims, holder, admitted)
  local pools, changed, reply = {}, false, ''
  for i, claim in ipairs(claims) do
    pools[i] = open(key, claim, holder)
    judge(pools[i])
    if pools[i].scope > 0 and not claim.shadow then admitted = false end
  end
  for _, pool in ipairs(pools) do
    local claim = pool.claim
    local taken = admitted and pool.scope == 0 and claim.units or 0
    take(pool, taken, claim.expiresAt)
    changed = changed or taken > 0 or pool.news
    local remaining, held, nextExpiry = max(0, pool.remaining - taken), heldAt(pool.own, now)
    local resetMs = pool.waitMs or remaining == 0 and waitFor(pool, 1) or (held > 0 and nextExpiry or claim.expiresAt) - now
    local used, person = pool.used + taken, heldAt(pool.person, now)
    reply = reply .. pack('<bbddddd', changed and 1 or 0, pool.scope, held, used, remaining, resetMs, person)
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

-- A block is at most half of the room, and at most an eighth for calls that have not come yet. It is charged as of the
-- lease's end, which lies within the present twentieth or calendar period. A block of one call is charged as of now.
function run.lease(key, claims, holder)
  local claim = claims[1]
  local pool = open(key, claim, holder)
  judge(pool)
  local free, expiresAt, grainMs = pool.remaining, claim.expiresAt, claim.grainMs
  if pool.scope > 0 then return { 0, pool.waitMs or 0, free, (heldAt(pool.person, now)), (heldAt(pool.agents, now)) } end

  local units = max(claim.units, min(claim.waiting, floor(free / 2)), min(claim.wanted, floor(free / 8)))
  local leaseMs = 0
  if units > claim.units then
    leaseMs = min(${MAX_LEASE_MS}, (claim.ends and expiresAt - now or grainMs - (now + claim.perMs) % grainMs) - 1)
  end
  take(pool, units, (claim.ends or claim.aligned) and expiresAt or expiresAt + leaseMs)
  return { units, leaseMs, free - units, (heldAt(pool.person, now)), (heldAt(pool.agents, now)) }
end

function run.amend(key, claims, holder)
  for _, claim in ipairs(claims) do
    local isLate = claim.units > 0 and not claim.ends and claim.heldUntil <= now
    take(open(key, claim, holder), claim.units, isLate and claim.expiresAt or claim.heldUntil)
  end
  return 0
end

function run.usage(key, claims)
  local reply = {}
  for i, claim in ipairs(claims) do
    local pool = open(key, claim, false)
    local exists = pool.person ~= EMPTY or pool.agents ~= EMPTY
    local use = { (heldAt(pool.person, now)), exists and heldAt(pool.agents, now) or -1 }
    for agent, grant in pairs(others(pool)) do
      local held = heldAt(grant, now)
      if held > 0 then use[#use + 1] = { agent, held } end
    end
    reply[i] = use
  end
  return reply
end

-- The arguments are a lane and a serial. A batch that has not been run gets an empty mark, so it never will be.
function run.ran(key, _, args)
  local lane, serial = spread(args)
  local found, record = serialIn(key, lane)
  if found < serial then leaveMark(key, lane, serial, '') end
  return found == serial and record or ''
end

function run.forget(key)
  return call('DEL', key)
end

-- The key is a sorted set of nonces by expiry. The arguments are a nonce, its life, and how many may be alive.
function run.nonce(key, _, args)
  local nonce, lifeMs, most = spread(args)
  call('ZREMRANGEBYSCORE', key, 0, now)
  if call('ZCARD', key) >= most or call('ZADD', key, 'NX', now + lifeMs, nonce) == 0 then return 0 end
  keepUntil(key, now + lifeMs)
  return 1
end

-- The key is a hash of notes by process, each after its expiry. The arguments are a process, its note, its life.
function run.exchange(key, _, args)
  local process, note, lifeMs = spread(args)
  local notes, fields = {}, call('HGETALL', key)
  for i = 1, #fields, 2 do
    if unpack('<d', fields[i + 1]) <= now then
      call('HDEL', key, fields[i])
    elseif fields[i] ~= process then
      notes[#notes + 1] = sub(fields[i + 1], 9)
    end
  end
  call('HSET', key, process, pack('<d', now + lifeMs) .. note)
  keepUntil(key, now + lifeMs)
  return notes
end
`;
