-- Claim the right to send a task, unless a twin is queued or running.
--
-- KEYS   two locks: the claim, and the run
-- ARGV   claim name, run name, owner, lease_ms, "kind details", "1" if a run is a twin too
-- Reply  {} if claimed, or the twin as {"queued" or "running", its owner, its record, now_ms}

--#include _holders
--#include _queue

local claim, run, owner = nth_lock(1, ARGV[1]), nth_lock(2, ARGV[2]), ARGV[3]
read_clock()

local function twin(lock, state)
  sweep(lock)
  local fields = call('HGETALL', lock.holders)
  return fields[1] and fields[1] ~= owner and { state, fields[1], fields[2], now }
end

local found = twin(claim, 'queued') or ARGV[6] == '1' and twin(run, 'running')
if found then
  return found
end
grant(claim, owner, ARGV[4], ARGV[5], next_token(), true)
prune_index()
return {}
