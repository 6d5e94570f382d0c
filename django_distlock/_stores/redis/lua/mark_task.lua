-- Leave a mark, such as that a message has run, for a copy that the broker delivers later.
--
-- KEYS   the message's marker
-- ARGV   "waiting", "finishing" or "finished", life_ms
-- Reply  1

redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
