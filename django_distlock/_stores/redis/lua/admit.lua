-- Count an entry under a rate, or queue for room.
--
-- KEYS   one lock, whose one holder stands for all the entries; then three sorted sets:
--          entries  owner -> when it leaves the window
--          places   place -> its number in the queue
--          returns  place -> when it is given up. One that is not in places has just been used.
-- ARGV   name, owner, place, count, window_ms, grace_ms, patience_ms, nap_ms, "kind details"
-- Reply  a token, or {room_in_ms, 1 if it has queued}

--#include _holders

local SILENCE_MS = 1500
local lock, entries, places, returns = nth_lock(1, ARGV[1]), KEYS[6], KEYS[7], KEYS[8]
local owner, place, count, window = ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local grace, patience, nap = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
read_clock()

local function leave(who)
  call('ZREM', places, who)
  call('ZREM', returns, who)
end

local function score_at(key, rank)
  return tonumber(call('ZRANGE', key, rank, rank, 'WITHSCORES')[2])
end

local record = live_record(lock, 'rate')
call('ZREMRANGEBYSCORE', entries, '-inf', record and format('%d', now) or '+inf')
for _, silent in ipairs(call('ZRANGEBYSCORE', returns, '-inf', format('%d', now))) do
  leave(silent)
end

if grace == 0 and call('ZSCORE', returns, place) and not call('ZSCORE', places, place) then
  return { 0, 0 }
end

local function return_in(delay)
  call('ZADD', returns, format('%d', now + delay + SILENCE_MS), place)
  local last = format('%d', score_at(returns, -1))
  call('PEXPIREAT', places, last)
  call('PEXPIREAT', returns, last)
end

local room_in = 0
if not call('ZSCORE', entries, owner) then
  local ahead = call('ZRANK', places, place) or call('ZCARD', places)
  local last_in_the_way = call('ZCARD', entries) + ahead % count - count
  room_in = math.floor(ahead / count) * window
  if last_in_the_way >= 0 then
    room_in = room_in + score_at(entries, last_in_the_way) - now
  end
end

if room_in > patience then
  leave(place)
  return { room_in, 0 }
end

local token = next_token()
if room_in > 0 or grace == 0 then
  call('ZADD', places, 'NX', format('%d', token), place)
  return_in(math.min(room_in, nap))
  return { room_in, 1 }
end

leave(place)
if place ~= owner then
  return_in(0)
end
call('ZADD', entries, format('%d', now + grace + window), owner)
local ends = score_at(entries, -1)
call('PEXPIREAT', entries, format('%d', ends))
local since = record and match(grant_of(record), '^%d+ %d+ ') or format('%d %d ', token, now)
write_lease(lock, 'rate', format('%d', ends - now), since .. ARGV[9], true)
prune_index()
return token
