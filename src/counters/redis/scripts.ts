// The Lua that runs in Redis. It is text in a module, not files beside it, so that it survives bundling.

import { ID_LENGTH, IDEMPOTENCY_MS, TTL_MARGIN, WHOLE_LOG } from '../log/log-store.ts';

/** ARGV[1] replaces Redis's clock unless it is empty. `now` is Unix milliseconds, as text. */
const NOW = `
local call, sub = redis.call, string.sub
local now = ARGV[1]
if now == '' then
  local time = call('TIME')
  now = time[1] .. sub('00000' .. time[2], -6, -4)
end

-- It never shortens a key's life. A key that has no expiry gets one.
local function keep(key, ttlMs)
  ttlMs = tonumber(ttlMs)
  if call('PTTL', key) < ttlMs then call('PEXPIRE', key, string.format('%.0f', ttlMs * ${TTL_MARGIN})) end
end`;

/** Takes the result of a `redis.pcall`. It gives nil if the key has the wrong type, and raises any other error. */
const UNLESS_WRONG_TYPE = `
local function unlessWrongType(result)
  if type(result) ~= 'table' or not result.err then return result end
  if not string.find(result.err, 'WRONGTYPE', 1, true) then error(result) end
  return nil
end`;

const HEX = `
local function hex(text)
  return (string.gsub(text, '.', function(byte) return string.format('%02x', string.byte(byte)) end))
end`;

/** Returns if the batch ARGV[2], or a later one, is in the idempotency record KEYS[1]: an id, and then a reply. */
const UNLESS_RUN = `${UNLESS_WRONG_TYPE}
local id = ARGV[2]
local function unlessRun()
  -- A key that this process did not write counts as empty, and is overwritten.
  local record = unlessWrongType(redis.pcall('GET', KEYS[1]))
  if not record or sub(record, 1, 8) ~= sub(id, 1, 8) then return nil end
  if (tonumber(sub(record, 9, ${ID_LENGTH}), 36) or 0) < tonumber(sub(id, 9), 36) then return nil end
  return sub(record, 1, ${ID_LENGTH}) == id and sub(record, ${ID_LENGTH + 1}) or ''
end`;

/**
 * `LogStore.run`. A log is a list of entries, oldest first.
 *
 * KEYS  The idempotency record. Then each log, and after a log whose `seen` is `?`, the owner's hash of format 1.
 * ARGV  The time, the batch's id, and `1` if it writes. Then one text, which has for each log `seen`, `ttlMs`,
 *       `records` and `snapshot`, each before a character 30. (The client spends more on an argument than Lua on finding it.)
 *       Last, how many logs there are.
 */
export const APPEND = `${NOW}${UNLESS_RUN}
local writes = ARGV[3] == '1'
local earlier = writes and unlessRun()
if earlier then return earlier end
${HEX}

local function appendAll()
  local text, find, from = ARGV[4], string.find, 1
  local head, reply, keys, k = id .. now .. ' ', { now }, KEYS, 1
  for answer = 2, tonumber(ARGV[5]) + 1 do
    k = k + 1
    local a = find(text, '\\30', from, true)
    local b = find(text, '\\30', a + 1, true)
    local c = find(text, '\\30', b + 1, true)
    local log, seen, ttl = keys[k], sub(text, from, a - 1), sub(text, a + 1, b - 1)
    from = find(text, '\\30', c + 1, true) + 1

    -- Walk back from the end to the last entry that the sender has seen.
    local unseen, index, entry = '', -1, unlessWrongType(redis.pcall('LINDEX', log, '-1'))
    if entry == nil then
      -- It becomes a log that cannot be read, which its readers replace like any other.
      entry = 'wrong type'
      call('DEL', log)
      call('RPUSH', log, entry)
      keep(log, 3600000)
    end
    while entry and sub(entry, 1, ${ID_LENGTH}) ~= seen do
      unseen, index = '\\29' .. entry .. unseen, index - 1
      entry = call('LINDEX', log, index)
    end

    if seen == '?' then
      k = k + 1
      local fields = unseen == '' and unlessWrongType(redis.pcall('HGETALL', KEYS[k])) or {}
      for i = 1, #fields do fields[i] = hex(fields[i]) end
      if #fields > 0 then
        unseen = '\\29' .. head .. '1' .. table.concat(fields, ' ')
        call('RPUSH', log, sub(unseen, 2))
        keep(log, 3600000)
      end
    end

    if entry and from > c + 2 then
      call('LSET', log, index, sub(text, c + 1, from - 2))
      call('LTRIM', log, index, '-1')
    end
    if c > b + 1 then
      call('RPUSH', log, head .. sub(text, b + 1, c - 1))
      keep(log, ttl)
    end
    -- In a garbled entry, this character would shift the answers for other logs.
    if unseen ~= '' and find(unseen, '\\30', 1, true) then unseen = string.gsub(unseen, '\\30', '\\29') end
    reply[answer] = entry and unseen or '${WHOLE_LOG}' .. unseen
  end

  reply = table.concat(reply, '\\30')
  if writes then call('SET', KEYS[1], id .. reply, 'PX', '${IDEMPOTENCY_MS}') end
  return reply
end

-- Redis undoes nothing when a script fails half way. The batch will be sent again, so its entries are taken back.
local hasRun, result = pcall(appendAll)
if hasRun then return result end
for k = 2, #KEYS do
  local last = redis.pcall('LINDEX', KEYS[k], '-1')
  while type(last) == 'string' and sub(last, 1, ${ID_LENGTH}) == id do
    call('LTRIM', KEYS[k], '0', '-2')
    last = call('LINDEX', KEYS[k], '-1')
  end
end
return redis.error_reply(type(result) == 'table' and result.err or result)`;

/** `LogStore.replace`. KEYS[1] is the log, ARGV[1] the id of the entry that it must have, and ARGV[2] the snapshot. */
export const REPLACE = `local call = redis.call${UNLESS_WRONG_TYPE}
local index, entry = -1, unlessWrongType(redis.pcall('LINDEX', KEYS[1], '-1'))
while entry and string.sub(entry, 1, ${ID_LENGTH}) ~= ARGV[1] do
  index = index - 1
  entry = call('LINDEX', KEYS[1], index)
end
if not entry then return 0 end
call('LSET', KEYS[1], '-1', ARGV[2])
call('LTRIM', KEYS[1], '-1', '-1')
return 1`;

/** `Format1Store.read`. KEYS[1] is the hash. */
export const READ_FORMAT_1 = `${HEX}
local fields = redis.pcall('HGETALL', KEYS[1])
for i = 1, #fields do fields[i] = hex(fields[i]) end
return table.concat(fields, ' ')`;

/** `Format1Store.startLog`. KEYS[1] is the log. After the time, ARGV has the entry and its life. */
export const START_LOG = `${NOW}
if call('PTTL', KEYS[1]) ~= -2 then return end
call('RPUSH', KEYS[1], ARGV[2])
keep(KEYS[1], ARGV[3])`;

/** `LogStore.cancel`. KEYS[1] is the idempotency record, and ARGV[2] the batch's id. */
export const CANCEL = `local call, sub = redis.call, string.sub${UNLESS_RUN}
local earlier = unlessRun()
if not earlier then call('SET', KEYS[1], id, 'PX', ${IDEMPOTENCY_MS}) end
return earlier or ''`;

/** KEYS[1] is a sorted set of nonces by expiry. After the time, ARGV has a nonce, its life, and how many may be alive. */
export const NONCE = `${NOW}${UNLESS_WRONG_TYPE}
if not unlessWrongType(redis.pcall('ZREMRANGEBYSCORE', KEYS[1], 0, now)) then call('DEL', KEYS[1]) end
if call('ZCARD', KEYS[1]) >= tonumber(ARGV[4]) then return 0 end
if call('ZADD', KEYS[1], 'NX', string.format('%.0f', now + ARGV[3]), ARGV[2]) == 0 then return 0 end
keep(KEYS[1], ARGV[3])
return 1`;

/** KEYS[1] is a hash of notes by process, each after its expiry. After the time, ARGV has a process, its note, its life. */
export const EXCHANGE = `${NOW}${UNLESS_WRONG_TYPE}
local notes, fields = {}, unlessWrongType(redis.pcall('HGETALL', KEYS[1]))
if not fields then call('DEL', KEYS[1]) end
for i = 1, #(fields or {}), 2 do
  local expiresAt, note = string.match(fields[i + 1], '^(%d+) (.*)$')
  if not expiresAt or tonumber(expiresAt) <= tonumber(now) then
    call('HDEL', KEYS[1], fields[i])
  elseif fields[i] ~= ARGV[2] then
    notes[#notes + 1] = note
  end
end
call('HSET', KEYS[1], ARGV[2], string.format('%.0f ', now + ARGV[4]) .. ARGV[3])
keep(KEYS[1], ARGV[4])
return notes`;

/** Each command that the scripts use, in an order in which it works on one key, `@`. */
const COMMANDS = [
  'TIME',
  'DEL @',
  'RPUSH @ x',
  'LINDEX @ -1',
  'LSET @ -1 x',
  'LTRIM @ 1 0',
  'DEL @',
  'HSET @ x x',
  'HGETALL @',
  'HDEL @ x',
  'DEL @',
  'ZADD @ 0 x',
  'ZCARD @',
  'ZREMRANGEBYSCORE @ 0 0',
  'SET @ x PX 1000',
  'GET @',
  'PTTL @',
  'PEXPIRE @ 1000',
];

/** Tries every command on KEYS[1], so that none is refused later. Gives the time, or names the missing permissions. */
export const HEALTH_CHECK = `
local missing, failure = {}, nil
for _, command in ipairs({ ${COMMANDS.map((command) => `'${command}'`).join(', ')} }) do
  local words = {}
  for word in string.gmatch(command, '%S+') do words[#words + 1] = word == '@' and KEYS[1] or word end
  local result = redis.pcall((table.unpack or unpack)(words))
  local err = type(result) == 'table' and result.err
  if err and (err:find('NOPERM') or err:find('ACL') or err:find('user executing')) then
    missing[#missing + 1] = '+' .. string.lower(words[1])
  end
  failure = failure or err
end
if #missing > 0 then return redis.error_reply('NOPERM this user lacks ' .. table.concat(missing, ' ')) end
if failure then return redis.error_reply(failure) end
return redis.call('TIME')`;
