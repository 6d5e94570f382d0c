-- Included by the scripts: a lock's holders. docs/formats.md describes the layout.
-- Lua builds these functions on every run, so a script's quickest way out precedes its includes.
--
-- KEYS[1]  the bucket's index: a sorted set of names, scored by when their last lease ends
-- KEYS[2]  the bucket's last token
-- then, for each lock:
--   holders  a hash, owner -> "expires_ms lease_ms token since_ms kind details"
--   queue    a list of owners, oldest first
--   waiters  a hash, owner -> "seen_ms since_ms lease_ms limit direct channel kind details"

local call, format, match = redis.call, string.format, string.match
local index, last_token = KEYS[1], KEYS[2]

local now, now_us
local function read_clock()
  local time = call('TIME')
  now_us = time[1] * 1000000 + time[2]
  now = math.floor(now_us / 1000)
end

local function nth_lock(n, name)
  return { name = name, holders = KEYS[3 * n], queue = KEYS[3 * n + 1], waiters = KEYS[3 * n + 2] }
end

local function expiry_of(record)
  return tonumber(match(record, '^%d+'))
end

-- The owner's record, unless its lease has ended.
local function live_record(lock, owner)
  local record = call('HGET', lock.holders, owner)
  return record and expiry_of(record) > now and record
end

local function token_of(record)
  return tonumber(match(record, '^%d+ %d+ (%d+)'))
end

-- "token since_ms kind details": what a renewal leaves as it is.
local function grant_of(record)
  return match(record, '^%d+ %d+ (.*)')
end

local function next_token()
  local last = tonumber(call('SET', last_token, format('%d', now_us), 'GET')) or 0
  if last < now_us then
    return now_us
  end
  call('SET', last_token, format('%d', last + 1))
  return last + 1
end

-- The hash and its index entry last as long as the longest lease, so dead holders leave nothing.
local function write_lease(lock, owner, lease_ms, grant, alone)
  local expires = format('%d', now + lease_ms)
  call('HSET', lock.holders, owner, expires .. ' ' .. lease_ms .. ' ' .. grant)
  if alone or call('HLEN', lock.holders) == 1 or call('PTTL', lock.holders) < tonumber(lease_ms) then
    call('PEXPIREAT', lock.holders, expires)
    call('ZADD', index, expires, lock.name)
  end
end

-- `holder` is "kind details".
local function grant(lock, owner, lease_ms, holder, token, alone)
  write_lease(lock, owner, lease_ms, format('%d %d %s', token, now, holder), alone)
  return token
end

local function prune_index()
  call('ZREMRANGEBYSCORE', index, '-inf', format('%d', now))
end

local function unlist_if_free(lock)
  if call('EXISTS', lock.holders) == 0 then
    call('ZREM', index, lock.name)
  end
end
