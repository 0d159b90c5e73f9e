-- Each account is read once for the batch, and written once if the batch has changed it.
-- This file uses account.lua, reshape.lua, windows.lua, holders.lua, turns.lua and eviction.lua.

-- Lua cannot pass many more arguments than this to one call.
local KEYS_PER_READ = 1000
-- A meter with a rate of 0 never drains, and an expiry has to be finite.
local LONGEST_LIFE_MS = 1e14

local stored = {}
for first = KEYS_BEFORE_ACCOUNTS + 1, #KEYS, KEYS_PER_READ do
  local values = redis.call('MGET', unpack(KEYS, first, math.min(first + KEYS_PER_READ - 1, #KEYS)))
  for index = 1, #values do stored[#stored + 1] = values[index] end
end

-- These are by the number of the account's key.
local accounts, changed = {}, {}

-- Gives the account in these bytes, brought up to date with the time and with its limit.
local function open(bytes, limit)
  local account = bytes and decodeAccount(bytes) or newAccount(limit.kind, limit.units, now)
  local lacksUnits = account.units ~= limit.units and bit.bor(account.units, limit.units) ~= account.units
  if lacksUnits or account.kind ~= limit.kind then account = reshaping().reshape(account, limit) end
  advance(account, limit)
  sumHolds(account, limit)
  if account.queue then turns().dropExpiredAdverts(account) end
  return account
end

-- Gives the account under a key. If the key holds something else, an empty account stands in, and is never saved.
local function load(key, limit)
  local loaded = accounts[key]
  if loaded and loaded.limit == limit then return loaded end
  -- A batch may span a change of limits. The account then starts again from its stored form.
  local isReadable, account = pcall(open, loaded and not loaded.isUnreadable and encodeAccount(loaded) or stored[key], limit)
  if not isReadable then
    account = open(nil, limit)
    account.isUnreadable = true
    addNotice(UNREADABLE_KEY, key)
  end
  if account.hasSteppedBack then changed[key] = true end
  account.limit, accounts[key] = limit, account
  return account
end

-- Gives the time until the account is as good as new, unless it is used again.
local function msUntilEmpty(account, limit)
  local longest = 0
  for column = 1, #account do
    local meter = account[column]
    -- A threshold is announced once in its period, even if the spend is refunded.
    if meter.used > TOLERANCE or (limit.kind == CALENDAR and meter.alerted > 0) then
      local ms = msToDrain(account, limit, column, meter.used, meter.rate)
      if ms > longest then longest = ms end
    end
  end
  if not account.own and #account.others == 0 then return longest end
  -- A reservation may stay open for long without a write, and a calendar's holds may yet turn into spend.
  return longest + DAY_MS + (limit.finish or now + limit.ms) - now
end

local function saveChanged()
  -- Expiries are rounded up to tens of seconds, so that few numbers have to be turned into text.
  local expiries = {}
  for number in pairs(changed) do
    local account, key = accounts[number], KEYS[KEYS_BEFORE_ACCOUNTS + number]
    local limit = account.limit
    local lifeMs = msUntilEmpty(account, limit)
    if lifeMs > LONGEST_LIFE_MS then lifeMs = LONGEST_LIFE_MS end
    if account.isUnreadable then
      -- It is left for the operator to look at.
    elseif lifeMs == 0 and not account.queue and not account.previous then
      redis.call('DEL', key)
    elseif limit.isBudget or limit.kind == CALENDAR then
      saveBudget(key, encodeAccount(account), lifeMs)
    else
      local tens = ceil(lifeMs / 10000)
      expiries[tens] = expiries[tens] or string.format('%d', tens * 10 + 10)
      redis.call('SETEX', key, expiries[tens], encodeAccount(account))
    end
  end
end
