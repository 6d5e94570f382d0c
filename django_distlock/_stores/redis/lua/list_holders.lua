-- Who holds some locks. Writes nothing.
--
-- KEYS   any number of locks
-- ARGV   their names, then "1" to include the holders' reports
-- Reply  {now_ms, then for each holder: the lock's position in ARGV, its waiters, the record}

--#include _holders
--#include _queue
--#include _reports

read_clock()
local reply, with_reports = { now }, ARGV[#ARGV] == '1'
for n = 1, #ARGV - 1 do
  local lock, waiting = nth_lock(n, ARGV[n]), 0
  for _, record in ipairs(call('HVALS', lock.waiters)) do
    if match(record, '^%d+') + SILENCE_MS > now then
      waiting = waiting + 1
    end
  end
  for _, record in ipairs(call('HVALS', lock.holders)) do
    if expiry_of(record) > now then
      local size = #reply
      record = with_reports and record or unreported(record)
      reply[size + 1], reply[size + 2], reply[size + 3] = n, waiting, record
    end
  end
end
return reply
