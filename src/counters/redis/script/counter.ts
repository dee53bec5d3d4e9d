/**
 * A counter, as `Pool` keeps one in memory. Its value is little-endian doubles, with the newest entry first:
 *
 *     total, hungryUntil, oldest expiresAt, [expiresAt, units]…
 */
export const COUNTER = `
local EMPTY = pack('<ddd', 0, 0, NEVER)

-- Returns what is held at that time, when the oldest of it expires, and until when the counter is hungry.
local function heldAt(counter, at)
  local held, hungry, oldest = unpack('<ddd', counter)
  if at < oldest then return held, held > 0 and oldest or NEVER, hungry end
  for i = #counter - 15, 25, -16 do
    local expiresAt, units = unpack('<dd', counter, i)
    if expiresAt > at then return held, expiresAt, hungry end
    held = held - units
  end
  return 0, NEVER, hungry
end

local function hungryUntil(counter)
  return (unpack('<d', counter, 9))
end

local function lastExpiry(counter)
  return #counter > 24 and unpack('<d', counter, 25) or 0
end

-- An idle grant counts as none, so that it makes no difference when it is swept.
local function isIdle(counter)
  return lastExpiry(counter) <= now and hungryUntil(counter) <= now
end

-- Returns the new counter, and whether it has a new entry.
local function add(counter, units, expiresAt, grainMs)
  local grainStart, total, hungry = expiresAt - expiresAt % grainMs, unpack('<dd', counter)
  local last = #counter
  while last > 24 do
    local at, held = unpack('<dd', counter, last - 15)
    if at > now - grainMs then break end
    total, last = total - held, last - 16
  end

  local i, at, before, rest = 25, 0, 0, nil
  while i < last do
    local expiry, held = unpack('<dd', counter, i)
    if expiry < grainStart then break end
    if expiry < grainStart + grainMs then
      at, before, rest = expiry, held, i + 16
      break
    end
    i = i + 16
  end

  local after = max(0, before + units)
  local entry = after > 0 and pack('<dd', units > 0 and max(at, expiresAt) or at, after) or ''
  local entries = sub(counter, 25, i - 1) .. entry .. sub(counter, rest or i, last)
  -- One that has been emptied must differ from one that never was.
  local oldest = entries == '' and 2 ^ 53 or unpack('<d', entries, #entries - 15)
  return pack('<ddd', total + after - before, hungry, oldest) .. entries, not rest and units > 0
end
`;
