-- Restart leases. A lease_ms of 0 changes nothing, and only asks whether the lease stands.
--
-- KEYS   any number of locks
-- ARGV   for each: name, owner, lease_ms
-- Reply  for each: 1 if the owner holds it, else 0

--#include _holders

read_clock()
if ARGV[3] ~= '0' then
  prune_index() -- a full server allows this write, and then lets the script's others through
end
local reply = {}
for n = 1, #ARGV / 3 do
  local lock, owner, lease_ms = nth_lock(n, ARGV[3 * n - 2]), ARGV[3 * n - 1], ARGV[3 * n]
  local record = live_record(lock, owner)
  if record and lease_ms ~= '0' then
    write_lease(lock, owner, lease_ms, grant_of(record))
  end
  reply[n] = record and 1 or 0
end
return reply
