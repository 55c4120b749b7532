-- Reads some of the keys that an export has yet to read. While it runs, each commit adds its own to those.
--
-- KEYS: the export's mark; the set of keys that it has yet to read.
-- ARGV: its token; the seconds until it lapses; the size past which a value is left out; more keys to read.
-- Returns nothing if the export has lapsed. Otherwise returns how many keys are left, and for each one
-- read its name, its expiry in Unix milliseconds (-1 for none, -2 if it is gone) and its value.

local MAX_RECORDS, MAX_BYTES = 1000, 1048576
local exporting, unread = unpack(KEYS)
if redis.call('GET', exporting) ~= ARGV[1] then
  return false
end
-- A full Redis judges only a script's first write, and always allows this one.
redis.call('EXPIRE', exporting, ARGV[2])
for i = 4, #ARGV do
  redis.call('SADD', unread, ARGV[i])
end

local now, records, bytes = now_in_milliseconds(), {}, 0
while #records < MAX_RECORDS and bytes < MAX_BYTES do
  local key = redis.call('SPOP', unread)
  if not key then
    break
  end
  local ttl, size = redis.call('PTTL', key), redis.call('STRLEN', key)
  local value = size <= tonumber(ARGV[3]) and redis.call('GET', key)
  bytes = bytes + size
  table.insert(records, { key, ttl < 0 and ttl or now + ttl, value })
end
redis.call('EXPIRE', unread, ARGV[2])
return { redis.call('SCARD', unread), records }
