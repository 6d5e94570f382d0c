-- Report that waiters are alive, and serve the queue if a lease has ended.
--
-- KEYS   one lock; its `swept` key
-- ARGV   name, then the owners
-- Reply  {ms until the next lease ends, then each owner that was granted or dropped}

--#include _holders
--#include _queue

local lock = nth_lock(1, ARGV[1])
read_clock()

forget_orphans(lock)
for i = 2, #ARGV do
  local record = call('HGET', lock.waiters, ARGV[i])
  if record then
    call('HSET', lock.waiters, ARGV[i], format('%d', now) .. match(record, '^%d+(.*)'))
  end
end
keep_queue(lock)
local soonest = sweep_sparingly(lock, KEYS[6])
serve(lock)
unlist_if_free(lock)

local reply = { soonest and expiry_of(soonest) - now or SILENCE_MS }
for i = 2, #ARGV do
  if call('HEXISTS', lock.waiters, ARGV[i]) == 0 then
    reply[#reply + 1] = ARGV[i]
  end
end
return reply
