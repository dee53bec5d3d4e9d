import { MARK_MS } from '../protocol.ts';

/** A mark is a field of a hash, as `readWritten` reads it. A batch is not run if its lane has its serial or a later one. */
export const MARKS = `
local function serialIn(key, lane)
  local record = call('HMGET', key, lane)[1]
  return record and unpack('<d', record) or 0, record
end

local function leaveMark(key, lane, serial, writes)
  call('HSET', key, lane, pack('<dd', serial, now) .. writes)
  call('PEXPIRE', key, ${MARK_MS})
end
`;
