-- Note that a message waits or has run, for a copy that the broker delivers later.
--
-- KEYS   the message's marker
-- ARGV   "waiting", "finishing" or "finished", life_ms
-- Reply  1

if ARGV[1] ~= 'waiting' or (redis.call('GET', KEYS[1]) or 'waiting') == 'waiting' then
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
return 1
