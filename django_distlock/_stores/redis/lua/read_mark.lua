-- What was noted of a message. Writes nothing.
--
-- KEYS   the message's marker
-- Reply  its state, or ""

return redis.call('GET', KEYS[1]) or ''
