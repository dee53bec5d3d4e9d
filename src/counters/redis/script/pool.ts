import { ALL_AGENTS } from '../../../model/pool.ts';
import { MAX_HUNGRY } from '../../../model/rules.ts';

/** A pool is opened for one holder: an agent's id, or false for the person. */
export const POOL = `
local ALL_AGENTS = '${ALL_AGENTS}'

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

local function others(pool)
  pool.others = pool.others or sweep(pool.key, pool.claim, pool.field)
  return pool.others
end

local function withHunger(counter, untilAt)
  return sub(counter, 1, 8) .. pack('<d', max(untilAt, hungryUntil(counter))) .. sub(counter, 17)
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
  local untilAt = expiryOf(claim, claim.expiresAt)
  pool.own, pool.agents = withHunger(pool.own, untilAt), withHunger(pool.agents, untilAt)
  call('HSET', pool.key, pool.field, pool.own, claim.agentsField, pool.agents)
  keepUntil(pool.key, untilAt)
  -- No wait runs past the present window, so only hunger that would have ended within it changes one.
  return before <= claim.expiresAt
end

local function take(pool, units, expiresAt)
  if units == 0 or expiresAt <= now or units < 0 and #pool.own == 24 then return end
  local claim, before, grew = pool.claim, pool.own, nil
  if claim.marked then written = written .. pack('<dd', current, units) end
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
