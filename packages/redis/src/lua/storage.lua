-- Each account is read once for the batch, and written once if the batch has changed it.
-- This file uses account.lua, reshape.lua, `advance` and `msToDrain` from windows.lua, and `sumHolds` from holders.lua.

-- Lua cannot pass many more arguments than this to one call.
local KEYS_PER_READ = 1000
local DAY_MS = 86400000

local stored = {}
for first = KEYS_BEFORE_ACCOUNTS + 1, #KEYS, KEYS_PER_READ do
  local values = redis.call('MGET', unpack(KEYS, first, math.min(first + KEYS_PER_READ - 1, #KEYS)))
  for index = 1, #values do stored[#stored + 1] = values[index] end
end

-- These are by the number of the account's key.
local accounts, changed = {}, {}

-- Gives the account under a key, brought up to date with the time and with its limit.
local function load(key, limit)
  local loaded = accounts[key]
  if loaded and loaded.limit == limit then return loaded end
  -- A batch may span a change of limits. The account then starts again from its stored form.
  local bytes = loaded and encodeAccount(loaded) or stored[key]
  local account = bytes and decodeAccount(bytes) or newAccount(limit.kind, limit.units, now)
  local lacksUnits = account.units ~= limit.units and bit.bor(account.units, limit.units) ~= account.units
  if lacksUnits or account.kind ~= limit.kind then account = reshape(account, limit) end
  advance(account, limit)
  sumHolds(account, limit)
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
  for key in pairs(changed) do
    local account = accounts[key]
    local lifeMs = msUntilEmpty(account, account.limit)
    if lifeMs == 0 and not account.turns then
      redis.call('DEL', KEYS[KEYS_BEFORE_ACCOUNTS + key])
    else
      local tens = lifeMs < 1e14 and ceil(lifeMs / 10000) or 1e10
      expiries[tens] = expiries[tens] or string.format('%d', tens * 10 + 10)
      redis.call('SETEX', KEYS[KEYS_BEFORE_ACCOUNTS + key], expiries[tens], encodeAccount(account))
    end
  end
end
