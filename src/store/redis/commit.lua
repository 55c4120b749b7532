-- Makes a transaction's writes, but only if all that it read is still so.
--
-- KEYS: one that never exists; where a large value is staged; the keys read; then, for each write,
--       its key and, if it has a member, the two keys of its index.
-- ARGV: the number of keys read; whether the writes add to the store ('1' or '0'); the SHA-1
--       of each value read ('' for none); then, for each write, its action, its value, its
--       expiry in Unix milliseconds ('' for none) and its member of an index ('' for none).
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

local writes, next_key = {}, 3 + reads
for at = 3 + reads, #ARGV, 4 do
  local write = { key = KEYS[next_key], action = ARGV[at], value = ARGV[at + 1], expires = ARGV[at + 2] }
  next_key = next_key + 1
  if ARGV[at + 3] ~= '' then
    write.member, write.names, write.expiries = ARGV[at + 3], KEYS[next_key], KEYS[next_key + 1]
    next_key = next_key + 2
  end
  table.insert(writes, write)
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
  if write.member then
    local now = now_in_milliseconds()
    update_index(write.names, write.expiries, write.key, write.member, now)
    prune_index(write.names, write.expiries, now)
  end
end
return false
