-- Adds records that exist already to their index.
--
-- KEYS: one that never exists; the index's two keys; the records' keys.
-- ARGV: whether there is room to add them ('1' or '0'); then each record's member.
-- Returns how many were missing from the index.

local absent, names, expiries, has_room = KEYS[1], KEYS[2], KEYS[3], ARGV[1] == '1'
-- A full Redis judges only a script's first write, and always allows a deletion.
redis.call('DEL', absent)
local now, missing = now_in_milliseconds(), 0
for i = 2, #ARGV do
  local key, member = KEYS[2 + i], ARGV[i]
  local is_listed = redis.call('ZSCORE', names, member)
  if not is_listed then
    missing = missing + redis.call('EXISTS', key)
  end
  if is_listed or has_room then
    update_index(names, expiries, key, member, now)
  end
end
prune_index(names, expiries, now)
return missing
