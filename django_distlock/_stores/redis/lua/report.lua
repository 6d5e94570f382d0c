-- Note what a holder is doing, in place of its last report. Its lease is left as it is.
--
-- KEYS   one lock
-- ARGV   name, owner, the wait as JSON, the stack as JSON
-- Reply  1 if the owner holds the lock, else 0

--#include _holders
--#include _reports

local MOST_STACKS = 64

local lock, owner = nth_lock(1, ARGV[1]), ARGV[2]
read_clock()

local record = live_record(lock, owner)
if not record then
  return 0
end
local stack = call('HLEN', lock.holders) <= MOST_STACKS and ARGV[4] or '[]'
local report = format('[%d,', now) .. ARGV[3] .. ',' .. stack .. ']'
call('HSET', lock.holders, owner, string.sub(unreported(record), 1, -2) .. REPORT_KEY .. report .. '}')
return 1
