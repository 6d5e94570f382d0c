-- Included by the scripts, after _holders.lua: a lock's queue.

local SILENCE_MS = 1500 -- a waiter not heard from for this long is taken for dead
local QUEUE_LIFE_MS = '10000'
local CROWD, CROWD_SWEEP_MS = 64, '1000'

local function kind_of(record)
  return match(record, '^%d+ %d+ %d+ %d+ (%S+)')
end

-- Drop ended leases. Returns the record of the lease that ends next, if any.
local function sweep(lock)
  local fields, soonest, ends = call('HGETALL', lock.holders), nil, math.huge
  for i = 1, #fields, 2 do
    local expires = expiry_of(fields[i + 1])
    if expires <= now then
      call('HDEL', lock.holders, fields[i])
    elseif expires < ends then
      soonest, ends = fields[i + 1], expires
    end
  end
  return soonest
end

-- As sweep, but a crowd of holders is read only once a second, or when one of its leases is due
-- to end. Meanwhile the key `swept` has the record that ends next.
local function sweep_sparingly(lock, swept)
  if call('HLEN', lock.holders) <= CROWD then
    return sweep(lock)
  end
  local soonest = call('GET', swept)
  if not soonest or expiry_of(soonest) <= now then
    soonest = sweep(lock)
    if soonest then
      redis.pcall('SET', swept, soonest, 'PX', CROWD_SWEEP_MS) -- a full server may refuse it
    end
  end
  return soonest
end

-- Readers join readers, and counted callers join their own kind below their limit (0 is none).
local function has_room(lock, holder, limit)
  local count = call('HLEN', lock.holders)
  if count == 0 then
    return true
  elseif limit > 0 and count >= limit then
    return false
  end
  -- All holders are of one kind, so any will do. Sampling also clears away dead readers.
  local peer = call('HRANDFIELD', lock.holders, 1, 'WITHVALUES')
  if expiry_of(peer[2]) <= now then
    call('HDEL', lock.holders, peer[1])
    return has_room(lock, holder, limit)
  end
  return kind_of(peer[2]) == match(holder, '^%S+')
end

-- A direct waiter enters on the message alone, so it gets its whole lease, and is skipped if
-- nobody listens. Any other gets an offer, which lapses unless it asks again.
local function hand_over(lock, owner, seen, lease_ms, direct, channel, holder, alone)
  -- Asked first, since a message also reaches subscribers on replicas, whom PUBLISH does not count.
  if direct == '1' and redis.pcall('PUBSUB', 'NUMSUB', channel)[2] == 0 then
    return false
  end
  local token = next_token()
  local heard = redis.pcall('PUBLISH', channel, format('%s %d %d', owner, token, now_us))
  if direct == '0' or type(heard) ~= 'number' then
    lease_ms = format('%d', seen + SILENCE_MS - now)
  end
  return grant(lock, owner, lease_ms, holder, token, alone)
end

-- Let waiters in, in order, while there is room.
local function serve(lock)
  repeat
    local owner, granted = call('LINDEX', lock.queue, '0'), false
    if not owner then
      return
    end
    local record = call('HGET', lock.waiters, owner) or ''
    local _, before, seen, lease_ms, limit, direct, channel =
      string.find(record, '^(%d+) %d+ (%d+) (%d+) (%d) (%S+) ')
    if seen and seen + SILENCE_MS > now then
      local holder = string.sub(record, before + 1)
      if not has_room(lock, holder, tonumber(limit)) then
        return
      end
      granted = hand_over(lock, owner, seen, lease_ms, direct, channel, holder, limit == '1')
    end
    call('LPOP', lock.queue)
    call('HDEL', lock.waiters, owner)
  until granted and match(record, '^exclusive ', before + 1)
end

local function leave_queue(lock, owner)
  if call('HDEL', lock.waiters, owner) == 1 then
    call('LREM', lock.queue, 1, owner)
  end
end

-- Eviction takes keys one at a time, and a record without its place would wait for ever.
local function forget_orphans(lock)
  if call('EXISTS', lock.queue) == 0 then
    call('DEL', lock.waiters)
  end
end

local function keep_queue(lock)
  call('PEXPIRE', lock.queue, QUEUE_LIFE_MS)
  call('PEXPIRE', lock.waiters, QUEUE_LIFE_MS)
end
