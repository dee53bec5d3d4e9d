/** Reads claims as `encodeClaim` writes them, and works out once what all of a job's requests need. */
export const CLAIMS = `
local function expiryOf(claim, at)
  local ends, grainMs = claim.ends, claim.grainMs
  if ends then return ends[1] > at and ends[1] or ends[2] > at and ends[2] or ends[3] end
  return claim.aligned and (floor((at + claim.perMs) / grainMs) + 1) * grainMs - 1 or at + claim.perMs
end

local function claimOf(next, key, size, ceiling, allowance, units, shadow, grainMs, kind, perMs, ends, heldUntil, waiting, wanted)
  local claim = {
    next = next, key = key, size = size, ceiling = ceiling, allowance = allowance, units = units, grainMs = grainMs,
    personField = 'p ' .. key, agentsField = 'a ' .. key, grantField = 'g ' .. key .. ' ',
    perMs = perMs, expiresAt = 0, grainStart = 0,
  }
  if shadow then claim.shadow = true end
  if kind then claim[kind] = true end
  if ends or claim.concurrent then claim.ends, claim.marked = ends, true end
  if heldUntil then claim.heldUntil, claim.waiting, claim.wanted = heldUntil, waiting, wanted end
  local expiresAt = expiryOf(claim, now)
  claim.expiresAt, claim.grainStart = expiresAt, expiresAt - expiresAt % grainMs
  return claim
end
`;
