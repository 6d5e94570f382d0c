-- Whether anyone holds a lock. Writes nothing.
--
-- KEYS   one lock
-- ARGV   name
-- Reply  1 or 0

--#include _holders

local lock = nth_lock(1, ARGV[1])
read_clock()

-- One live holder is proof, so a crowd is read whole only if the sample is dead.
local sample = call('HRANDFIELD', lock.holders, 1, 'WITHVALUES')[2]
if sample and expiry_of(sample) > now then
  return 1
end
for _, record in ipairs(call('HVALS', lock.holders)) do
  if expiry_of(record) > now then
    return 1
  end
end
return 0
