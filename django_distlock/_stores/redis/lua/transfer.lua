-- Pass a lease to a new owner, with the same token. The old owner can no longer renew it.
--
-- KEYS   one lock
-- ARGV   name, old owner, new owner, lease_ms, "kind details"
-- Reply  the token, or 0 if neither owner holds the lock

--#include _holders

local lock, old_owner, new_owner = nth_lock(1, ARGV[1]), ARGV[2], ARGV[3]
read_clock()

local record = live_record(lock, old_owner) or live_record(lock, new_owner)
if not record then
  return 0
end
call('HDEL', lock.holders, old_owner)
write_lease(lock, new_owner, ARGV[4], match(grant_of(record), '^%d+ %d+ ') .. ARGV[5])
return token_of(record)
