-- Ends a round of commits.
--
-- KEYS: one that never exists; the turn; one to write.
-- ARGV: the guard's token; whether to give up the turn; whether to write ('1' or '0').

local absent, turn, replicated = unpack(KEYS)
-- A full Redis judges only a script's first write, and always allows a deletion.
redis.call('DEL', absent)
if ARGV[2] == '1' and redis.call('GET', turn) == ARGV[1] then
  redis.call('DEL', turn)
end
-- WAIT covers only what came before this connection's last write.
if ARGV[3] == '1' then
  redis.call('SET', replicated, '', 'EX', 60)
end
