/** quota/usual.ts: a short cut for an agent's call that fits with room to spare, while nobody is hungry. */
export const USUAL = `
-- An agent's room before fair parts, and the agents' capacity. It avoids min, whose call costs more than all of this.
local function agentRoom(claim, person, agents, held)
  local capacity, ceiling = claim.size - person, claim.ceiling
  if capacity > ceiling then capacity = ceiling end
  local free, most = capacity - agents, claim.allowance - held
  if most > free then most = free end
  if agents > held and 10 * most > 9 * free - held then
    most = min(most, max(held == 0 and 1 or 0, floor((9 * free - held) / 10)))
  end
  return most, capacity
end

-- Returns what a counter holds, its next expiry once the claim is taken, until when it is hungry, and what add returns.
-- Until units expire, one unpack gives all that.
local function spend(counter, claim, isGrant)
  local size, units, expiresAt = #counter, claim.units, claim.expiresAt
  if size > 24 then
    local total, hungry, oldest, newest, held = unpack('<ddddd', counter)
    if now < oldest and newest <= expiresAt then
      if newest < claim.grainStart then
        return total, oldest, hungry, pack('<ddddd', total + units, hungry, oldest, expiresAt, units) .. sub(counter, 25), true
      elseif size == 40 then
        return total, expiresAt, hungry, pack('<ddddd', total + units, hungry, expiresAt, expiresAt, held + units)
      end
      return total, oldest, hungry, pack('<ddddd', total + units, hungry, oldest, expiresAt, held + units) .. sub(counter, 41)
    end
  end
  local held, _, hungry = heldAt(counter, now)
  if counter == EMPTY or isGrant and held == 0 then
    return 0, expiresAt, 0, pack('<ddddd', units, 0, expiresAt, expiresAt, units), true
  end
  local after, grew = add(counter, units, expiresAt, claim.grainMs)
  local _, nextExpiry = heldAt(after, now)
  return held, nextExpiry, hungry, after, grew
end

-- Takes a claim and all that follow it, and gives the same reply as decide. Or it changes and returns nothing.
local function admit(key, claim, holder)
  local field, agentsField, units = claim.grantField .. holder, claim.agentsField, claim.units
  local found = call('HMGET', key, claim.personField, agentsField, field)
  local person, before = found[1] and heldAt(found[1], now) or 0, found[2]
  if units == 0 or not before and claim.ends then return end
  local agents, _, hungry, all, grew = spend(before or EMPTY, claim)
  local held, nextExpiry, _, own = spend(found[3] or EMPTY, claim, true)
  local remaining = agentRoom(claim, person, agents, held) - units
  if remaining <= 0 or hungry > now then return end
  local others = claim.next and admit(key, claim.next, holder)
  if others == nil then return end

  call('HSET', key, field, own, agentsField, all)
  if grew then tidy(key, claim, before or EMPTY, claim.expiresAt) end
  if claim.marked then written = written .. pack('<dd', current, units) end
  local reply = pack('<bbddddd', 1, 0, held + units, person + agents + units, remaining, nextExpiry - now, person)
  return others and reply .. others or reply
end
`;
