-- Each account is read once for the batch, and written once if the batch has changed it.
-- This file uses account.lua, reshape.lua, windows.lua, anchors.lua, holders.lua, turns.lua and eviction.lua.

-- Lua cannot pass many more arguments than this to one call.
local KEYS_PER_READ = 1000
-- A lifetime balance and a meter with a rate of 0 never drain, and an expiry has to be finite. This is 3,000 years.
local LONGEST_LIFE_MS = 1e14

local stored = {}
for first = KEYS_BEFORE_ACCOUNTS + 1, #KEYS, KEYS_PER_READ do
  local values = redis.call('MGET', unpack(KEYS, first, math.min(first + KEYS_PER_READ - 1, #KEYS)))
  for index = 1, #values do stored[#stored + 1] = values[index] end
end

-- These are by the number of the account's key.
local accounts, changed, unreadable, movedAway = {}, {}, {}, {}

-- Gives the account that is stored under a key. If the key holds something else, an empty one stands in, and is never saved.
local function read(key, limit)
  local isReadable, account
  if stored[key] then
    isReadable, account = pcall(decodeAccount, stored[key])
  else
    -- MGET also gives nothing for a key of another type.
    isReadable = redis.call('EXISTS', KEYS[KEYS_BEFORE_ACCOUNTS + key]) == 0
  end
  if isReadable and account then return account end
  account = newAccount(limit.kind, limit.units, now)
  if not isReadable then
    unreadable[key] = true
    addNotice(UNREADABLE_KEY, key)
  end
  return account
end

-- Gives the account under a key, brought up to date with the time and with its limit.
-- A reading must not give the account another anchor, so one under an anchor gets a copy.
local function load(key, limit, isForReading)
  local loaded = accounts[key]
  if loaded and loaded.limit == limit then return loaded end
  -- A batch may span a change of limits. The account then starts again from its stored form.
  local account = loaded and decodeAccount(encodeAccount(loaded)) or read(key, limit)
  local lacksUnits = account.units ~= limit.units and bit.bor(account.units, limit.units) ~= account.units
  if account.sealed then
    local hasChanged = now >= account.terms.changesAt or account.terms.anchor ~= (limit.anchor or NO_ANCHOR)
    if hasChanged or lacksUnits or limit.kind ~= CALENDAR then unseal(account, limit) end
  elseif account.terms and not account.credit and account.kind == CALENDAR then
    grants().upgradeSums(account, limit)
  end
  if lacksUnits or account.kind ~= limit.kind then account = reshaping().reshape(account, limit) end
  account.period = limit
  if limit.anchor then anchors().follow(account, limit) elseif account.anchored then account.anchored = nil end
  if hasClockSteppedBack(account, limit) then
    stepBack(account, limit)
    changed[key] = true
  end
  advance(account, limit)
  sumHolds(account, limit)
  if account.queue then turns().dropExpiredAdverts(account) end
  -- Terms end by the limiter's clock, so they get a day more in case the server's is ahead.
  if account.terms and now > (account.terms.keepUntil or now) + DAY_MS then
    unseal(account, limit)
    account.terms, account.credit = nil, nil
  end
  account.limit = limit
  if not (isForReading and limit.anchor) then accounts[key] = account end
  return account
end

-- Whether the account's open reservations would count as spend if their processes died.
local function holdsSpend(account)
  for column, meter in ipairs(account) do
    if meter.held > TOLERANCE and column ~= account.columns[CONCURRENCY] then return true end
  end
  return false
end

-- Gives the time until the account is as good as new, unless it is used again.
local function msUntilEmpty(account, limit)
  local longest = account.terms and math.max((account.terms.keepUntil or math.huge) - now, 1) or 0
  for column = 1, #account do
    local meter = account[column]
    -- A threshold is announced once in its period, even if the spend is refunded.
    local hasAlerted = limit.kind == CALENDAR and meter.alerted > 0
    if meter.used > TOLERANCE or hasAlerted then
      -- A lifetime has no end, and an alert alone is not worth a key for ever.
      local ms = limit.isLifetime and meter.used <= TOLERANCE and DAY_MS or msToDrain(account, limit, column, meter.used, meter.rate)
      if ms > longest then longest = ms end
    end
  end
  if not account.own and #account.others == 0 then return longest end
  if limit.isLifetime and not holdsSpend(account) then return longest + DAY_MS end
  -- A reservation may stay open for long without a write, and a calendar's holds may yet turn into spend.
  return longest + DAY_MS + (account.period.finish or now + limit.ms) - now
end

local function lifeMsOf(account)
  local lifeMs = msUntilEmpty(account, account.limit)
  return lifeMs < LONGEST_LIFE_MS and lifeMs or LONGEST_LIFE_MS
end

local function mustNotBeEvicted(account)
  return account.limit.mustNotBeEvicted or account.terms
end

-- All accounts are written last and by one kind of command, so that either all of them are written or none.
local function saveChanged()
  for key in pairs(unreadable) do changed[key] = nil end
  for key in pairs(movedAway) do changed[key] = nil end
  for key in pairs(changed) do
    local account, name = accounts[key], KEYS[KEYS_BEFORE_ACCOUNTS + key]
    if account.limit.isLifetime and not account.queue and lifeMsOf(account) == 0 then
      -- This may come before the other writes, because the batch would leave the account empty if it ran again.
      deleteNow(name)
      changed[key] = nil
    elseif mustNotBeEvicted(account) then
      -- A budget outlasts its spend by a day, in case the server's clock is ahead.
      deleteAfter(name, lifeMsOf(account) + DAY_MS)
    end
  end
  if deletionsDue > 0 then deleteExpired() end

  -- Expiries are rounded up to tens of seconds, so that few numbers have to be turned into text.
  local expiries = {}
  for key in pairs(changed) do
    local account, name = accounts[key], KEYS[KEYS_BEFORE_ACCOUNTS + key]
    if mustNotBeEvicted(account) then
      if account.terms and not account.sealed and account.kind == CALENDAR then grants().seal(account) end
      redis.call('SET', name, encodeAccount(account))
    else
      local tens = ceil(lifeMsOf(account) / 10000)
      expiries[tens] = expiries[tens] or string.format('%d', tens * 10 + 10)
      redis.call('SET', name, encodeAccount(account), 'EX', expiries[tens])
    end
  end
  -- The name of such a key has a secret in it.
  for key in pairs(movedAway) do redis.call('DEL', KEYS[KEYS_BEFORE_ACCOUNTS + key]) end
end
