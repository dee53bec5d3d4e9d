import { SLOT_WAIT_MS } from '../../../model/judge.ts';

/** quota/rules.ts and quota/judge.ts, where the reasons are given. */
export const RULES = `
local function fairPart(pool, capacity, at)
  local members, quiet = 1, {}
  for _, grant in pairs(others(pool)) do
    local held, _, hungry = heldAt(grant, at)
    if hungry > at or held > 0 then members = members + 1 end
    if hungry <= at and held > 0 then quiet[#quiet + 1] = held end
  end

  local sharing, spare = members, floor(90 * capacity / 100)
  table.sort(quiet)
  for _, held in ipairs(quiet) do
    if held * sharing >= spare then break end
    spare, sharing = spare - held, sharing - 1
  end
  return floor(max(capacity / members, spare / sharing))
end

local function fairRoom(pool, capacity, at, inOneCall)
  local grainMs, _, nextExpiry = pool.claim.grainMs, heldAt(pool.agents, at)
  local oldestGrain = floor(nextExpiry / grainMs) * grainMs
  local held = heldAt(pool.own, hungryUntil(pool.own) > at and min(at, oldestGrain - 1) or at)
  if held > 0 then return fairPart(pool, capacity, at) - held end
  return inOneCall and NEVER or max(1, fairPart(pool, capacity, at))
end

-- Also returns what the holder holds, and what the user holds.
local function room(pool, at, inOneCall)
  local claim, person, held = pool.claim, heldAt(pool.person, at), heldAt(pool.own, at)
  local agents, _, hungry = heldAt(pool.agents, at)
  local most, capacity
  if pool.holder then
    most, capacity = agentRoom(claim, person, agents, held)
    if most > 0 and hungry > at then most = min(most, fairRoom(pool, capacity, at, inOneCall)) end
  else
    most = claim.size - person - min(agents, claim.ceiling)
  end
  return most > 0 and most or 0, held, person + agents
end

local function waitFor(pool, units)
  if pool.claim.concurrent then return ${SLOT_WAIT_MS} end
  local early, late = now, max(lastExpiry(pool.person), lastExpiry(pool.agents))
  while late - early > 1 do
    local middle = early + floor((late - early) / 2)
    if units <= room(pool, middle, true) then late = middle else early = middle end
  end
  return late - now
end

local GRANT, AGENTS, USER = 1, 2, 3

-- If the call does not fit, sets the pool's scope, and its waitMs unless the call can never fit.
local function judge(pool)
  local claim, remaining, held, used = pool.claim, room(pool, now)
  local units = claim.units
  if units > remaining and units > room(pool, now, true) then
    if not pool.holder then
      pool.scope = USER
    elseif units > claim.allowance - held then
      pool.scope = GRANT
    else
      pool.news = markHungry(pool)
      pool.scope = units > claim.size - used and USER or AGENTS
      remaining = room(pool, now)
    end
    if units <= claim.allowance then pool.waitMs = waitFor(pool, units) end
  end
  pool.remaining, pool.held, pool.used = remaining, held, used
end
`;
