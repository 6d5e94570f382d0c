-- Ask for a lock. Asking again keeps the owner's place in the queue, or restarts its lease.
--
-- KEYS   one lock; its `swept` key
-- ARGV   name, owner, lease_ms, limit, "kind details", and "direct channel" or "" not to queue
-- Reply  the token, or {now_us, ms until the next lease ends, that holder's record}

--#include _holders

local lock = nth_lock(1, ARGV[1])
local owner, lease_ms, limit, holder, address = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
read_clock()

if call('EXISTS', lock.holders, lock.queue) == 0 then
  local token = next_token() -- first, as a full server refuses only a script's first write
  prune_index()
  return grant(lock, owner, lease_ms, holder, token, true)
end

--#include _queue

local has_queue = call('EXISTS', lock.queue) == 1

local function enter()
  local record = live_record(lock, owner)
  if record then
    write_lease(lock, owner, lease_ms, grant_of(record))
    return token_of(record)
  elseif not has_queue and has_room(lock, holder, tonumber(limit)) then
    return grant(lock, owner, lease_ms, holder, next_token())
  end
end

local function write_waiter(since, reach)
  local waiter = format('%d %d %s %s %s %s', now, since, lease_ms, limit, reach, holder)
  call('HSET', lock.waiters, owner, waiter)
end

local token = enter()
if token then
  return token
end

local waiting = has_queue and call('HGET', lock.waiters, owner)
if waiting then
  local since, reach = match(waiting, '^%d+ (%d+) %d+ %d+ (%d %S+)')
  write_waiter(since, address ~= '' and address or reach)
elseif not has_queue then
  forget_orphans(lock)
end

-- Dead holders and waiters may be all that stands in the way, unless a holder is exclusive.
local soonest = sweep_sparingly(lock, KEYS[6])
if not (soonest and kind_of(soonest) == 'exclusive') then
  serve(lock)
  has_queue = call('EXISTS', lock.queue) == 1
  token = enter()
  if token then
    return token
  end
end

if address == '' then
  leave_queue(lock, owner)
  serve(lock)
else
  if not waiting or call('HEXISTS', lock.waiters, owner) == 0 then
    write_waiter(now, address)
    call('RPUSH', lock.queue, owner)
  end
  keep_queue(lock)
end
soonest = soonest or sweep(lock)
return { now_us, expiry_of(soonest) - now, soonest }
