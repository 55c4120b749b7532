-- Makes a transaction's writes, but only if all that it read is still so.
--
-- KEYS: the keys read, then the keys written.
-- ARGV: the number of keys read; the SHA-1 of each value read ('' for none); then, for each
--       write, its value ('' to delete) and its expiry in Unix milliseconds ('' for none).
-- Returns nothing once committed. Otherwise returns the time and the present values of the keys
-- read, with which the guard runs the transaction again.

local reads = tonumber(ARGV[1])
local values, changed = {}, false
for i = 1, reads do
  values[i] = redis.call('GET', KEYS[i])
  changed = changed or (values[i] and redis.sha1hex(values[i]) or '') ~= ARGV[1 + i]
end
if changed then
  return { redis.call('TIME'), values }
end

for i = 1, #KEYS - reads do
  local key, value, expires = KEYS[reads + i], ARGV[reads + 2 * i], ARGV[reads + 2 * i + 1]
  if value == '' then
    redis.call('DEL', key)
  elseif expires == '' then
    redis.call('SET', key, value)
  else
    redis.call('SET', key, value, 'PXAT', expires)
  end
end
return false
