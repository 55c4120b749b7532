-- Makes a transaction's writes, but only if all that it read is still so.
--
-- KEYS: one that never exists; where a large value is staged; the keys read; the keys written.
-- ARGV: the number of keys read; whether the writes add to the store ('1' or '0'); the SHA-1
--       of each value read ('' for none); then, for each write, its action, its value and its
--       expiry in Unix milliseconds ('' for none).
-- Returns nothing once committed. Otherwise returns the time and the present values of the keys
-- read, with which the guard runs the transaction again.

local absent, staged, reads, adds = KEYS[1], KEYS[2], tonumber(ARGV[1]), ARGV[2] == '1'
local values, changed = {}, false
for i = 1, reads do
  values[i] = redis.call('MGET', KEYS[2 + i])[1]
  changed = changed or (values[i] and redis.sha1hex(values[i]) or '') ~= ARGV[2 + i]
end
if changed then
  return { redis.call('TIME'), values }
end

local writes = {}
for i = 1, #KEYS - 2 - reads do
  local at = reads + 3 * i
  writes[i] = { key = KEYS[2 + reads + i], action = ARGV[at], value = ARGV[at + 1], expires = ARGV[at + 2] }
end

-- A script is not rolled back, so whatever can fail comes first. A full Redis judges only a
-- script's first write, and always allows a deletion. So it refuses what adds to it, whole, while
-- what it holds can still be updated, and the queue drains.
if adds then
  redis.call('SET', absent, '', 'XX')
else
  redis.call('DEL', absent)
end
for _, write in ipairs(writes) do
  if write.action == 'move' then
    redis.call('RENAME', staged, write.key)
  end
end

for _, write in ipairs(writes) do
  if write.action == 'delete' then
    redis.call('DEL', write.key)
  elseif write.action == 'set' and write.expires == '' then
    redis.call('SET', write.key, write.value)
  elseif write.action == 'set' then
    redis.call('SET', write.key, write.value, 'PXAT', write.expires)
  elseif write.expires == '' then
    redis.call('PERSIST', write.key)
  else
    redis.call('PEXPIREAT', write.key, write.expires)
  end
end
return false
