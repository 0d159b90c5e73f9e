-- Keeps budgets and receipts from being evicted. Under a volatile-* policy Redis evicts only keys with an expiry, so these
-- have none. A sorted set has the time at which each can go instead, and the script deletes them itself.

-- Each new key has this many old ones deleted, so that deleting keeps pace.
local DELETIONS_PER_KEY = 10
local deletionsDue = 0

local function deleteAfter(key, lifeMs)
  deletionsDue = deletionsDue + DELETIONS_PER_KEY * redis.call('ZADD', EXPIRIES_KEY, now + lifeMs, key)
end

local function deleteNow(key)
  redis.call('DEL', key)
  redis.call('ZREM', EXPIRIES_KEY, key)
end

local function deleteExpired()
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', EXPIRIES_KEY, 0, now, 'LIMIT', 0, deletionsDue)) do
    -- The key is out of reach while a cluster moves its slot. If it has an expiry, it has been written as something else.
    local ttl = redis.pcall('TTL', key)
    if type(ttl) ~= 'number' then return end
    if ttl == -1 then redis.call('DEL', key) end
    redis.call('ZREM', EXPIRIES_KEY, key)
  end
end

-- Nothing is safe under an allkeys-* policy. Some hosts and ACLs forbid INFO, and then the policy is unknown.
local function noteEvictionPolicy()
  local memory = redis.pcall('INFO', 'memory')
  if type(memory) ~= 'string' then return end
  local evicts = string.find(memory, 'maxmemory_policy:allkeys', 1, true) and not string.find(memory, 'maxmemory:0\r', 1, true)
  addNotice(EVICTS_ANY_KEY, evicts and 1 or 0)
end
