/**
 * A pool is fields of its owner's hash: `p <limit>` for the person, `a <limit>` for all agents and
 * `g <limit> <agent>` for a grant. This keeps the hash alive, and small.
 */
export const UPKEEP = `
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

-- Never shortens the key's life: it may hold a longer limit, also one of an earlier plan. To GT, no expiry is the longest.
local function keepUntil(key, at)
  if call('PEXPIRE', key, at - now, 'GT') == 0 then call('PEXPIRE', key, at - now, 'NX') end
end

-- For when a counter has got a new entry. Once a window, it also clears away the grants of agents that have gone.
local function tidy(key, claim, before, expiresAt)
  keepUntil(key, expiresAt + claim.grainMs)
  local windowMs = claim.perMs or 1
  if #before > 24 and lastExpiry(before) < expiresAt - expiresAt % windowMs then sweep(key, claim) end
end
`;
