-- Give a holder a token above one that a database has seen, after Redis's clock stepped back.
--
-- KEYS   one lock
-- ARGV   name, owner, the token to pass
-- Reply  the new token, or 0 if the owner does not hold the lock

--#include _holders

local lock, owner = nth_lock(1, ARGV[1]), ARGV[2]
read_clock()

local record = live_record(lock, owner)
if not record then
  return 0
end
local token = math.max(next_token(), ARGV[3] + 1)
local lease, rest = match(record, '^(%d+ %d+ )%d+(.*)')
call('SET', last_token, format('%d', token))
call('HSET', lock.holders, owner, lease .. format('%d', token) .. rest)
return token
