import { ALL_AGENTS } from '../../../quota/pool.ts';
import { MAX_HUNGRY } from '../../../quota/rules.ts';

/**
 * A pool is fields of its owner's hash: `p <limit>` for the person, `a <limit>` for all agents and
 * `g <limit> <agent>` for a grant. It is opened for one holder: an agent's id, or false for the person.
 */
export const POOL = `
local ALL_AGENTS = '${ALL_AGENTS}'

-- A budget with no fields is either new or was lost, and the sender is told, so that it can find out which.
local begun, current = {}, 0
-- What requests have done to budgets and slots, for the batch's mark.
local written = ''

local function open(key, claim, holder)
  local field = not holder and claim.personField or holder == ALL_AGENTS and claim.agentsField
  field = field or claim.grantField .. holder
  local found = call('HMGET', key, claim.personField, claim.agentsField, field)
  if holder and holder ~= ALL_AGENTS and found[3] and isIdle(found[3]) then found[3] = EMPTY end
  return {
    key = key, claim = claim, holder = holder, field = field, scope = 0,
    person = found[1] or EMPTY, agents = found[2] or EMPTY, own = found[3] or EMPTY,
  }
end

-- Drops the hash's idle fields, and returns the grants of one limit, by agent, but for the one in that field.
local function sweep(key, claim, ownField)
  local grants, prefix, fields = {}, claim.grantField, call('HGETALL', key)
  for i = 1, #fields, 2 do
    local field, counter = fields[i], fields[i + 1]
    if isIdle(counter) then
      call('HDEL', key, field)
    elseif field ~= ownField and sub(field, 1, #prefix) == prefix then
      grants[sub(field, #prefix + 1)] = counter
    end
  end
  return grants
end

local function others(pool)
  pool.others = pool.others or sweep(pool.key, pool.claim, pool.field)
  return pool.others
end

-- Never shortens the key's life: it may hold a longer limit, also one of an earlier plan.
local function keepUntil(key, at)
  if call('PTTL', key) < at - now then call('PEXPIRE', key, at - now) end
end

-- For when a counter has got a new entry. Once a window, it also clears away the grants of agents that have gone.
local function tidy(key, claim, before, expiresAt)
  keepUntil(key, expiresAt + claim.grainMs)
  local windowMs = claim.perMs or 1
  if #before > 24 and floor(lastExpiry(before) / windowMs) < floor(expiresAt / windowMs) then sweep(key, claim) end
end

-- Returns whether that is news to the other agents.
local function markHungry(pool)
  if pool.holder == ALL_AGENTS then return end
  local claim, before = pool.claim, hungryUntil(pool.own)
  if before <= now then
    local hungry = 0
    for _, grant in pairs(others(pool)) do
      if hungryUntil(grant) > now then hungry = hungry + 1 end
    end
    if hungry >= ${MAX_HUNGRY} then return end
  end
  pool.own, pool.agents = withHunger(pool.own, claim.hungryUntil), withHunger(pool.agents, claim.hungryUntil)
  call('HSET', pool.key, pool.field, pool.own, claim.agentsField, pool.agents)
  keepUntil(pool.key, claim.hungryUntil)
  -- No wait runs past the present window, so only hunger that would have ended within it changes one.
  return before <= claim.expiresAt
end

local function take(pool, units, expiresAt)
  if units == 0 or expiresAt <= now or units < 0 and #pool.own == 24 then return end
  local claim, before, grew = pool.claim, pool.own, nil
  if claim.ends or claim.concurrent then written = written .. pack('<dd', current, units) end
  if claim.ends and pool.person == EMPTY and pool.agents == EMPTY then begun[#begun + 1] = { current, claim.key } end
  pool.own, grew = add(before, units, expiresAt, claim.grainMs)
  if not pool.holder or pool.holder == ALL_AGENTS then
    pool[pool.holder and 'agents' or 'person'] = pool.own
    call('HSET', pool.key, pool.field, pool.own)
  else
    if units < 0 then units = heldAt(pool.own, now) - heldAt(before, now) end
    before = pool.agents
    pool.agents, grew = add(before, units, expiresAt, claim.grainMs)
    call('HSET', pool.key, pool.field, pool.own, claim.agentsField, pool.agents)
    if claim.ends and units > 0 and hungryUntil(pool.own) > now then markHungry(pool) end
  end
  if grew then tidy(pool.key, claim, before, expiresAt) end
end
`;
