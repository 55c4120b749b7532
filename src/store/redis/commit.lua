-- Makes a transaction's writes, but only if all that it read is still so.
--
-- KEYS: one that never exists; where a large value is staged; the turn; the mark of an unfinished copy;
--       an export's two keys; the keys read; then, for each write, its key and, if it has a member, the
--       two keys of its index.
-- ARGV: the number of keys read; whether the writes add to the store ('1' or '0'); the time that the
--       transaction took it to be; the guard's token; whether it asks for the turn; the SHA-1 of each
--       value read ('' for none); then, for each write, its action, its value, its expiry in Unix
--       milliseconds ('' for none) and its member of an index ('' for none).
-- Returns nothing once committed. Otherwise returns whether the guard has the turn, and the present
-- values of the keys read, with which it runs the transaction again.

local CLOCK_TOLERANCE, TURN = 2000, 250
local absent, staged, turn, importing, exporting, unread = unpack(KEYS, 1, 6)
local reads, adds, assumed_time, token, asks_for_turn = unpack(ARGV, 1, 5)
local holder, is_importing, is_exporting = unpack(redis.call('MGET', turn, importing, exporting))
if is_importing then
  return redis.error_reply('IMPORTING a `store copy` into this store has not finished')
end

local now = now_in_milliseconds()
local values = {}
local is_refused = (holder and holder ~= token) or math.abs(now - assumed_time) > CLOCK_TOLERANCE
for i = 1, reads do
  values[i] = redis.call('MGET', KEYS[6 + i])[1]
  is_refused = is_refused or (values[i] and redis.sha1hex(values[i]) or '') ~= ARGV[5 + i]
end
if is_refused then
  -- A busy guard always knows the values that it has just written, and would win every race.
  if asks_for_turn == '1' and not holder then
    redis.call('DEL', absent)
    redis.call('SET', turn, token, 'PX', TURN)
    holder = token
  end
  return { holder == token and 1 or 0, values }
end

local writes, next_key = {}, 7 + reads
for at = 6 + reads, #ARGV, 4 do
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
if adds == '1' then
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
    update_index(write.names, write.expiries, write.key, write.member, now)
    prune_index(write.names, write.expiries, now)
  end
  if is_exporting then
    redis.call('SADD', unread, write.key)
    redis.call('PEXPIRE', unread, redis.call('PTTL', exporting))
  end
end
return false
