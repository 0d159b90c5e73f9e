-- A store's three operations. This is the second copy of core's meters/operations.ts.
-- This file uses `load`, `accounts` and `changed` from storage.lua, `changeHold` from holders.lua, windows.lua and turns.lua.
-- Each function takes the byte at which its entry starts in `operations`. batch.ts writes the entries.

-- An entry is fourteen doubles, whose names are in `apply`. The other functions need only the first seven.
local ENTRY, ENTRY_HEAD, ENTRY_BYTES = '<dddddddddddddd', '<ddddddd', 14 * 8

-- The share from which a budget that refuses a call counts as used up.
local NEARLY_SPENT = 0.95

-- These go into the reply.
local readings, readingCount, crossings = {}, 0, {}

-- Adds a crossing if `share` reaches a threshold that has not been announced in this period. Returns whether it did.
local function noteShare(share, meter, limit, at)
  local from, to = 0, 0
  for index, threshold in ipairs(limit.alertAt) do
    if threshold <= meter.alerted then from = index end
    if threshold <= share then to = index end
  end
  if to <= from then return false end
  meter.alerted = limit.alertAt[to]
  crossings[#crossings + 1] = { at, meter.used, from, to }
  return true
end

local function fits(at)
  local key, limitNumber, unit, size, _, need = decode(ENTRY_HEAD, operations, at)
  local account = load(key, limits[limitNumber])
  local column = account.columns[unit]
  local meter = account[column]
  if account.turns then need = need + neededAhead(account, column) end
  return meter.used + meter.held + need <= size + TOLERANCE
end

-- Adds the readings that every meter gives, and `last` after them.
local function addReadings(account, limit, column, rate, last)
  local meter, count = account[column], readingCount
  readings[count + 1] = ceil(meter.used + meter.held - TOLERANCE)
  readings[count + 2] = meter.held
  readings[count + 3] = msUntil(0, account, limit, column, rate)
  readings[count + 4] = last
  readingCount = count + 4
end

-- Reads the entry's meter and takes nothing. If a reservation has been refused, `refusal` collects what it needed of the
-- limit that it is waiting for.
local function inspect(at, refusal)
  local key, limitNumber, unit, size, rate, need, leastNeed = decode(ENTRY_HEAD, operations, at)
  local limit = limits[limitNumber]
  local account = load(key, limit)
  local column = account.columns[unit]
  local meter = account[column]
  local ahead = account.turns and neededAhead(account, column) or 0
  local waitMs = msUntil(size - need - meter.held - ahead, account, limit, column, rate)
  local leastWaitMs = msUntil(size - leastNeed, account, limit, column, rate)
  addReadings(account, limit, column, rate, waitMs)
  readingCount = readingCount + 1
  readings[readingCount] = leastWaitMs
  if not refusal then return end

  -- The wait was worked out at the caller's present rate, so the meter has to drain at that rate too.
  if meter.used > 0 and meter.rate ~= rate then meter.rate, changed[key] = rate, true end
  local isUsedUp = limit.alertAt and leastWaitMs ~= 0 and size > 0 and meter.used >= NEARLY_SPENT * size
  if isUsedUp and noteShare(1, meter, limit, at) then changed[key] = true end
  if limitNumber == refusal.awaited then
    refusal.needs[column] = math.max(need, 0)
    if waitMs ~= 0 then refusal.account, changed[key] = account, true end
  end
end

-- Applies the entry whether or not it fits. If it `isReserving`, readings are added and a turn on `awaited` ends.
local function apply(at, isReserving, awaited)
  local key, limitNumber, unit, size, rate, _, _, charge, hold, margin, opens, charged, chargedAt, mark =
    decode(ENTRY, operations, at)
  local limit = limits[limitNumber]
  local account = load(key, limit)
  local column = account.columns[unit]
  changed[key] = true
  if hold ~= 0 or opens ~= 0 then changeHold(account, column, hold, margin, opens) end
  -- A late correction may be for a unit that the limit has lost since.
  if not column then return end

  local meter = account[column]
  -- A closing reservation may have the rate of an earlier plan, and the entries of a reset have a rate of 0.
  if (opens >= 0 and rate > 0) or meter.rate == 0 then meter.rate = rate end
  if charge > 0 then
    meter.used = meter.used + charge
    if account.log then logCharge(account, limit, column, charge) end
    if limit.alertAt then noteShare(meter.used / size, meter, limit, at) end
  elseif charge < 0 then
    -- Only a refund says how much had been charged. Without that it is an operator's credit.
    refund(account, limit, column, -charge, charged, charged > 0 and chargedAt, mark)
  end
  if not isReserving then return end
  if account.turns and limitNumber == awaited then setTurn(account, nil) end
  addReadings(account, limit, column, rate, (meter.outflow or 0) + meter.used)
end

-- Applies the entries from `first` to `last` if all of them fit, and otherwise none.
local function reserve(first, last, awaited)
  local isReserved = true
  for at = first, last, ENTRY_BYTES do isReserved = isReserved and fits(at) end
  readingCount = readingCount + 1
  readings[readingCount] = isReserved and 1 or 0
  if isReserved then
    for at = first, last, ENTRY_BYTES do apply(at, true, awaited) end
    return
  end
  local refusal = { awaited = awaited, needs = {} }
  for at = first, last, ENTRY_BYTES do inspect(at, refusal) end
  if refusal.account then setTurn(refusal.account, refusal.needs) end
end

-- Moves the account of one entry into that of another. A second move finds nothing, and so changes nothing.
local function move(fromAt, toAt)
  local fromKey, limitNumber = decode('<dd', operations, fromAt)
  local toKey, limit = decode('<d', operations, toAt), limits[limitNumber]
  local from, to = load(fromKey, limit), load(toKey, limit)
  if msUntilEmpty(to, limit) == 0 then
    accounts[toKey] = from
  else
    for unit = 0, LAST_UNIT do
      local source, column = from[from.columns[unit]], to.columns[unit]
      if source and column and source.used > 0 then
        to[column].used = to[column].used + source.used
        to[column].alerted = source.alerted and math.max(source.alerted, to[column].alerted)
        if to.log then logCharge(to, limit, column, source.used) end
      end
    end
  end
  accounts[fromKey] = newAccount(limit.kind, limit.units, now)
  accounts[fromKey].limit = limit
  changed[fromKey], changed[toKey] = true, true
end
