-- Force-release the holders with the given tokens, and serve the queue.
--
-- KEYS   one lock
-- ARGV   name, then the tokens
-- Reply  how many were evicted

--#include _holders
--#include _queue

local lock = nth_lock(1, ARGV[1])
read_clock()

local doomed, evicted = {}, 0
for i = 2, #ARGV do
  doomed[tonumber(ARGV[i])] = true
end
sweep(lock)
local fields = call('HGETALL', lock.holders)
for i = 1, #fields, 2 do
  if doomed[token_of(fields[i + 1])] then
    evicted = evicted + call('HDEL', lock.holders, fields[i])
  end
end
serve(lock)
unlist_if_free(lock)
return evicted
