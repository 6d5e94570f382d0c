-- Who waits for a lock. Writes nothing.
--
-- KEYS   one lock
-- ARGV   name
-- Reply  {now_ms, then each live waiter's owner and record, oldest first}

--#include _holders
--#include _queue

local lock = nth_lock(1, ARGV[1])
read_clock()

local reply = { now }
for _, owner in ipairs(call('LRANGE', lock.queue, 0, -1)) do
  local record = call('HGET', lock.waiters, owner)
  if record and match(record, '^%d+') + SILENCE_MS > now then
    reply[#reply + 1] = owner
    reply[#reply + 1] = record
  end
end
return reply
