-- Keeps budgets from being evicted. Under a volatile-* policy Redis evicts only keys with an expiry, so budgets have none.
-- A sorted set has the time at which each can go instead, and the script deletes them itself.

-- A budget outlasts its spend by this long, in case the server's clock is ahead.
local GRACE_MS = DAY_MS
-- Each new budget has this many old ones deleted, so that deleting keeps pace.
local DELETIONS_PER_BUDGET = 10

local function deleteExpiredBudgets()
  local due = redis.call('ZRANGEBYSCORE', EXPIRIES_KEY, 0, now, 'LIMIT', 0, DELETIONS_PER_BUDGET)
  for _, key in ipairs(due) do
    -- The key is out of reach while a cluster moves its slot. If it has an expiry, it has been written as something else.
    local ttl = redis.pcall('TTL', key)
    if type(ttl) ~= 'number' then return end
    if ttl == -1 then redis.call('DEL', key) end
    redis.call('ZREM', EXPIRIES_KEY, key)
  end
end

local function saveBudget(key, bytes, lifeMs)
  redis.call('SET', key, bytes)
  if redis.call('ZADD', EXPIRIES_KEY, now + lifeMs + GRACE_MS, key) == 1 then deleteExpiredBudgets() end
end

-- Nothing is safe under an allkeys-* policy. Some hosts and ACLs forbid INFO, and then the policy is unknown.
local function noteEvictionPolicy()
  local memory = redis.pcall('INFO', 'memory')
  if type(memory) ~= 'string' then return end
  local evicts = string.find(memory, 'maxmemory_policy:allkeys', 1, true) and not string.find(memory, 'maxmemory:0\r', 1, true)
  addNotice(EVICTS_ANY_KEY, evicts and 1 or 0)
end
