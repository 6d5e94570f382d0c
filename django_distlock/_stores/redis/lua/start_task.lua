-- Turn a message's claim into the lease on its run, in one step so that no twin slips between.
--
-- KEYS   two locks: the claim, and the run; then the message's marker
-- ARGV   claim name, run name, run owner, lease_ms, "kind details",
--        the claim's owner while sending and once queued, claim_ms
-- Reply  the token, "finished", "finishing" or "busy"

--#include _holders
--#include _queue

local claim, run, owner = nth_lock(1, ARGV[1]), nth_lock(2, ARGV[2]), ARGV[3]
local sending, queued = ARGV[6], ARGV[7]
read_clock()

local function drop_claim()
  call('HDEL', claim.holders, sending, queued)
  unlist_if_free(claim)
end

local marker = call('GET', KEYS[9])
if marker and marker ~= 'waiting' then
  drop_claim()
  return marker
end

local holder, own = sweep(run), live_record(run, owner)
if holder and not own then
  -- The message will be deferred, and goes on standing for its twins.
  local record = live_record(claim, queued)
  if record then
    write_lease(claim, queued, ARGV[8], grant_of(record), true)
  end
  return 'busy'
end

local token = grant(run, owner, ARGV[4], ARGV[5], own and token_of(own) or next_token(), true)
drop_claim()
return token
