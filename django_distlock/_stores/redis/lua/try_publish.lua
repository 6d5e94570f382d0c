-- Fail unless a script may publish. Some servers allow PUBLISH only outside scripts.
--
-- KEYS   none
-- ARGV   the channel
-- Reply  how many heard the empty message

return redis.call('PUBLISH', ARGV[1], '')
