-- The index of one ordered kind in one scope, as two sorted sets with the same members, which are
-- the keys' bytes. `names` has them in order, and `expiries` by when their records expire.

local function now_in_milliseconds()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function unlist(names, expiries, ...)
  redis.call('ZREM', names, ...)
  redis.call('ZREM', expiries, ...)
end

-- Makes the index agree with the record at `key`, whether that exists or not.
local function update_index(names, expiries, key, member, now)
  local ttl = redis.call('PTTL', key)
  if ttl == -2 then
    unlist(names, expiries, member)
  else
    redis.call('ZADD', names, 0, member)
    redis.call('ZADD', expiries, ttl == -1 and '+inf' or now + ttl, member)
  end
end

-- Drops some expired members, more than a write adds, and has the index expire with its last one.
local function prune_index(names, expiries, now)
  local expired = redis.call('ZRANGEBYSCORE', expiries, '-inf', now - 1, 'LIMIT', 0, 16)
  if #expired > 0 then
    unlist(names, expiries, unpack(expired))
  end
  local last = redis.call('ZRANGE', expiries, -1, -1, 'WITHSCORES')[2]
  for _, key in ipairs({ names, expiries }) do
    if last == 'inf' then
      redis.call('PERSIST', key)
    elseif last then
      redis.call('PEXPIREAT', key, last)
    end
  end
end
