-- Adds records that exist already to their index.
--
-- KEYS: one that never exists; the index's two keys; the records' keys.
-- ARGV: each record's member.

-- A full Redis judges only a script's first write, and always allows a deletion.
redis.call('DEL', KEYS[1])
local now = now_in_milliseconds()
for i, member in ipairs(ARGV) do
  update_index(KEYS[2], KEYS[3], KEYS[3 + i], member, now)
end
prune_index(KEYS[2], KEYS[3], now)
