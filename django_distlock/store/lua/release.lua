-- Give up a lease, or a place in the queue, and serve whoever is next.
--
-- KEYS   one lock
-- ARGV   name, owner
-- Reply  1 if the owner was a holder, else 0

local lock, owner = nth_lock(1, ARGV[1]), ARGV[2]

local held = call('HDEL', lock.holders, owner)
if call('EXISTS', lock.holders, lock.queue) == 0 then
  call('ZREM', index, lock.name)
  return held
end

read_clock()
if held == 0 then
  leave_queue(lock, owner)
end
serve(lock)
unlist_if_free(lock)
return held
