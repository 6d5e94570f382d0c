-- The names held in a bucket. Writes nothing.
--
-- KEYS   no lock
-- Reply  the names

--#include _holders

read_clock()
return call('ZRANGEBYSCORE', index, format('(%d', now), '+inf')
