-- A store's operations on meters. This is the second copy of core's meters/operations.ts.
-- This file uses `load`, `accounts` and `changed` from storage.lua, and holders.lua, windows.lua and turns.lua.
-- Each function takes the byte at which its entry starts in `operations`. batch.ts writes the entries.

-- An entry is fifteen doubles, whose names are in `apply`. The other functions need only the first eight.
local ENTRY, ENTRY_HEAD, ENTRY_BYTES = '<ddddddddddddddd', '<dddddddd', 15 * 8

-- The actions, as batch.ts numbers them. FILL is a charge that stops when its meter is full.
local RESERVE, RESERVE_IN_TURN, INSPECT, APPLY, FILL, MOVE, RESTORE, RETIRE, LEAVE_QUEUE, AMEND = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9

-- The share from which a budget that refuses a call counts as used up.
local NEARLY_SPENT = 0.95
local GUESSED_PLAN = -1

-- These go into the reply.
local readings, readingCount, crossings = {}, 0, {}

-- Adds a crossing if `share` reaches a threshold that has not been announced in this period. Returns whether it did.
local function noteShare(share, meter, limit, at, used)
  local from, to = 0, 0
  for index, threshold in ipairs(limit.alertAt) do
    if threshold <= meter.alerted then from = index end
    if threshold <= share then to = index end
  end
  if to <= from then return false end
  meter.alerted = limit.alertAt[to]
  crossings[#crossings + 1] = { at, used, from, to }
  return true
end

-- Whether an entry with this version was sized by the account's terms.
local function isOnTerms(version, account)
  return version == (account.terms and account.terms.version or 0)
end

-- An entry that has guessed its plan then goes by the meter's, as if it had been sized by other terms.
local function hasBetterPlan(meter, rate)
  return meter.rate > 0 and meter.rate ~= rate
end

-- The use that does not count against the size of an entry's meter.
local function excessFor(account, unit, version, size, rate)
  if not account.credit then return 0 end
  return grants().excessFor(account, account.limit, UNIT_NAMES[unit], isOnTerms(version, account) and size, rate)
end

-- The share of its size that `used` is. Of a balance, it is the share of what there was after the latest grant.
local function shareOf(account, unit, size, used)
  local sealed, terms = account.sealed, account.terms
  local usedBefore = sealed and decode('<d', sealed, (1 + account.columns[unit]) * CELL_BYTES + 1)
    or terms and terms.usedBefore[unit + 1] or 0
  if usedBefore >= size then usedBefore = 0 end
  return (used - usedBefore) / (size - usedBefore)
end

-- When an override of a bucket ends, the bucket is left full at most.
local function forgiveOverride(account, meter, size, rate)
  if account.kind ~= BUCKET or rate == 0 or rate >= meter.rate or meter.used <= size then return end
  meter.used, meter.outflow = size, meter.outflow + meter.used - size
end

local function fits(at, rank, turn)
  local key, limitNumber, unit, version, size, rate, need = decode(ENTRY_HEAD, operations, at)
  local account = load(key, limits[limitNumber])
  if unreadable[key] or not isOnTerms(version, account) then return false end
  local column = account.columns[unit]
  local meter = account[column]
  if account.sealed and rate ~= meter.rate then unseal(account, account.limit) end
  if account.terms then forgiveOverride(account, meter, size, rate) end
  if account.queue then need = need + turns().neededAhead(account, column, rank, turn) end
  if account.credit then size = size + excessFor(account, unit, version, size, rate) end
  return meter.used + meter.held + need <= size + TOLERANCE
end

-- Adds the readings that every meter gives, and `last` after them.
local function addReadings(account, limit, column, rate, excess, last)
  local meter, count = account[column], readingCount
  readings[count + 1] = ceil(meter.used - excess + meter.held - TOLERANCE)
  readings[count + 2] = meter.held
  readings[count + 3] = msUntil(0, account, limit, column, rate, 0)
  readings[count + 4] = last
  readingCount = count + 4
end

-- Reads the entry's meter and takes nothing. A reservation that has been refused gives its rank, and its turn if it has one.
-- Returns the entry's wait, its least wait, and what the calls ahead of it need.
local function inspect(at, rank, turn)
  local key, limitNumber, unit, version, size, rate, need, leastNeed = decode(ENTRY_HEAD, operations, at)
  local limit = limits[limitNumber]
  local account = load(key, limit, not rank)
  unseal(account, limit)
  local column = account.columns[unit]
  if account.terms and isOnTerms(version, account) then forgiveOverride(account, account[column], size, rate) end
  local ahead = account.queue and turns().neededAhead(account, column, rank, turn) or 0
  local excess, credit = excessFor(account, unit, version, size, rate), account.credit and account.credit[UNIT_NAMES[unit]]
  local drawn = credit and credit.drawn or 0
  -- Grants do not come back with the next period, so no level below this is ever reached by waiting.
  local lowest = drawn + excess
  local waitMs = msUntil(size + excess - need - account[column].held - ahead, account, limit, column, rate, lowest)
  local leastWaitMs = msUntil(size + excess - leastNeed, account, limit, column, rate, lowest)
  if not isOnTerms(version, account) then addNotice(OTHER_TERMS, readingCount, account.terms and account.terms.json) end
  addReadings(account, limit, column, rate, excess, waitMs)
  readings[readingCount + 1], readings[readingCount + 2], readings[readingCount + 3] = leastWaitMs, drawn, excess
  readingCount = readingCount + 3
  return waitMs, leastWaitMs, ahead
end

-- Reads the meter of an entry whose reservation has been refused. For a waiter, it adds the entry to `shortages`.
local function refuse(at, rank, turn, shortages)
  local waitMs, leastWaitMs, ahead = inspect(at, rank, turn)
  local key, _, unit, version, size, rate, need = decode(ENTRY_HEAD, operations, at)
  local account = accounts[key]
  if not isOnTerms(version, account) then return end
  local limit, column = account.limit, account.columns[unit]
  local meter = account[column]
  -- The wait was worked out at the caller's present rate, so the meter has to drain at that rate too.
  if meter.used > 0 and meter.rate ~= rate then meter.rate, changed[key] = rate, true end
  local used = meter.used - excessFor(account, unit, version, size, rate)
  local isUsedUp = limit.alertAt and leastWaitMs ~= 0 and size > 0 and shareOf(account, unit, size, used) >= NEARLY_SPENT
  if isUsedUp and noteShare(1, meter, limit, at, used) then changed[key] = true end
  if not turn then return end

  local shortage = shortages[account] or { all = {}, short = {}, shortWithAhead = {} }
  shortages[account], shortage.all[column] = shortage, math.max(need, 0)
  if waitMs ~= 0 then shortage.short[column], shortage.shortWithAhead[column] = need, need + ahead end
  if turns().isQueuedAt(account, turn) then changed[key] = true end
end

-- Applies the entry whether or not it fits, and returns its account. A reservation also adds readings.
local function apply(at, action)
  local key, limitNumber, unit, version, size, rate, _, leastNeed, charge, hold, margin, opens, charged, chargedAt, mark =
    decode(ENTRY, operations, at)
  local limit = limits[limitNumber]
  local account = load(key, limit)
  local column = account.columns[unit]
  changed[key] = true
  if hold ~= 0 or opens ~= 0 then changeHold(account, column, hold, margin, opens) end
  -- A late correction may be for a unit that the limit has lost since.
  if not column then return account end

  local meter = account[column]
  if leastNeed == GUESSED_PLAN and hasBetterPlan(meter, rate) then rate, version = meter.rate, nil end
  local isCurrent = isOnTerms(version, account)
  local isPlainCharge = isCurrent and rate == meter.rate and charge >= 0 and meter.used + charge <= size
  if account.sealed and not isPlainCharge then unseal(account, limit) end
  -- A closing reservation may have the rate of an earlier plan, and the entries of a reset have a rate of 0.
  if ((opens > 0 or (opens == 0 and rate > 0)) and isCurrent) or meter.rate == 0 then meter.rate = rate end
  if action == FILL then charge = math.max(math.min(charge, size - meter.used), 0) end
  if charge > 0 then
    meter.used = meter.used + charge
    if account.log then logCharge(account, limit, column, charge) end
  elseif charge < 0 then
    -- Only a refund says how much had been charged. Without that it is an operator's credit.
    refund(account, limit, column, -charge, charged, charged > 0 and chargedAt, mark)
  end
  local excess = 0
  if limit.kind == CALENDAR then
    if charge ~= 0 and (account.credit or not isCurrent or meter.used > size) then
      grants().followChange(account, limit, UNIT_NAMES[unit], charge, isOnTerms(version, account) and size, rate)
    end
    if account.credit then excess = excessFor(account, unit, version, size, rate) end
    local used = meter.used - excess
    -- If the size is out of date, the next charge announces what this one has reached.
    if charge > 0 and isCurrent then noteShare(shareOf(account, unit, size, used), meter, limit, at, used) end
  end
  if action == RESERVE then addReadings(account, limit, column, rate, excess, (meter.outflow or 0) + meter.used) end
  return account
end

-- Refuses and advertises a waiter, and adds its key's share to the readings.
local function refuseWaiter(first, last, turn)
  local shortages, virtualNow, finish = {}, nil, nil
  for at = first, last, ENTRY_BYTES do refuse(at, turn.rank, turn, shortages) end
  turns().noteRefusal(turn, shortages)
  for account in pairs(shortages) do
    if account.limit == turn.limit then virtualNow, finish = turns().shareOf(account, turn) end
  end
  readings[readingCount + 1], readings[readingCount + 2] = virtualNow or NEVER, finish or NEVER
  readingCount = readingCount + 2
end

local function leaveQueue(at)
  local key, limitNumber = decode('<dd', operations, at)
  local account = load(key, limits[limitNumber])
  if not account.queue then return end
  turns().withdrawAdvert(account)
  changed[key] = true
end

-- Applies the entries from `first` to `last` if all of them fit, and otherwise none.
local function reserve(first, last, rank, turn)
  local isReserved = true
  for at = first, last, ENTRY_BYTES do isReserved = isReserved and fits(at, rank, turn) end
  readingCount = readingCount + 1
  readings[readingCount] = isReserved and 1 or 0
  if isReserved then
    local previous
    for at = first, last, ENTRY_BYTES do
      local account = apply(at, RESERVE)
      -- The entries of one account come together, and take one turn between them.
      if turn and account.queue and account ~= previous then turns().takeTurn(account, turn) end
      previous = account
    end
  elseif turn then
    refuseWaiter(first, last, turn)
  else
    for at = first, last, ENTRY_BYTES do refuse(at, rank) end
  end
end
