-- Note that a message has run, for a copy that the broker delivers later.
--
-- KEYS   no lock; the message's marker
-- ARGV   "finishing" or "finished", life_ms
-- Reply  1

--#include _holders

call('SET', KEYS[3], ARGV[1], 'PX', ARGV[2])
return 1
