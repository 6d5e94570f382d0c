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
local locks, queues, nobody = {}, {}, {}
for n = 1, #ARGV - 1 do
  locks[n] = nth_lock(n, ARGV[n])
  queues[n] = locks[n].waiters
end
local anyone_waits = call('EXISTS', unpack(queues)) > 0 -- seldom, and it halves the calls

for n, lock in ipairs(locks) do
  local waiting = 0
  for _, record in ipairs(anyone_waits and call('HVALS', lock.waiters) or nobody) do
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
