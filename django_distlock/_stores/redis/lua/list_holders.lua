-- Who holds some locks. Writes nothing.
--
-- KEYS   any number of locks
-- ARGV   their names
-- Reply  {now_ms, then for each holder: the lock's position in ARGV, its waiters, the record}

--#include _holders
--#include _queue

read_clock()
local reply = { now }
for n = 1, #ARGV do
  local lock, waiting = nth_lock(n, ARGV[n]), 0
  for _, record in ipairs(call('HVALS', lock.waiters)) do
    if match(record, '^%d+') + SILENCE_MS > now then
      waiting = waiting + 1
    end
  end
  for _, record in ipairs(call('HVALS', lock.holders)) do
    if expiry_of(record) > now then
      local size = #reply
      reply[size + 1], reply[size + 2], reply[size + 3] = n, waiting, record
    end
  end
end
return reply
