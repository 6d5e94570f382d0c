-- Give up a lease, or a place in the queue, and serve whoever is next.
--
-- KEYS   one lock
-- ARGV   name, owner
-- Reply  1 if the owner was a holder, else 0

local held = redis.call('HDEL', KEYS[3], ARGV[2])
if redis.call('EXISTS', KEYS[3], KEYS[4]) == 0 then -- no holder and no queue
  redis.call('ZREM', KEYS[1], ARGV[1])
  return held
end

--#include _holders
--#include _queue

local lock = nth_lock(1, ARGV[1])
read_clock()
if held == 0 then
  leave_queue(lock, ARGV[2])
end
serve(lock)
unlist_if_free(lock)
return held
