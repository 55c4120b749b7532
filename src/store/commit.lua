-- Makes a transaction's writes, but only if all that it read is still so.
--
-- KEYS: the keys read, then the keys written.
-- ARGV: the number of keys read; whether the writes add to the store ('1' or '0'); the SHA-1
--       of each value read ('' for none); then, for each write, its value ('' to delete) and its
--       expiry in Unix milliseconds ('' for none).
-- Returns nothing once committed. Otherwise returns the time and the present values of the keys
-- read, with which the guard runs the transaction again.

local reads, adds = tonumber(ARGV[1]), ARGV[2] == '1'
local values, changed = {}, false
for i = 1, reads do
  values[i] = redis.call('GET', KEYS[i])
  changed = changed or (values[i] and redis.sha1hex(values[i]) or '') ~= ARGV[2 + i]
end
if changed then
  return { redis.call('TIME'), values }
end

for i = 1, #KEYS - reads do
  local key, value, expires = KEYS[reads + i], ARGV[reads + 2 * i + 1], ARGV[reads + 2 * i + 2]
  -- A full Redis allows a deletion, and after one write it lets a script finish. So what it holds
  -- can still be updated, and the queue drains.
  if value == '' or not adds then
    redis.call('DEL', key)
  end
  if value ~= '' and expires == '' then
    redis.call('SET', key, value)
  elseif value ~= '' then
    redis.call('SET', key, value, 'PXAT', expires)
  end
end
return false
