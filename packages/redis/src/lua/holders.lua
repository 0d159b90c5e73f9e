-- Holds are kept for each process, so that one which crashes forfeits only its own.
-- This file uses `now`, `thisProcess` and the keys from request.lua, and `logCharge` from windows.lua.

-- A silent process is remembered for this long, in case it comes back and settles.
local DORMANT_MS = 3600000

local aliveUntil = {}

-- Gives the time since a process's lease ran out. It is negative while the process is alive.
local function silenceOf(process)
  if not aliveUntil[process] then
    aliveUntil[process] = tonumber(redis.call('ZSCORE', PROCESSES_KEY, string.format('%d', process))) or 0
  end
  return now - aliveUntil[process]
end

-- Counts what a silent process held of a meter as spent. The margin for the worst case is let off.
-- The spend is only presumed while the process may yet come back.
local function forfeit(account, limit, column, holder, isDormant)
  local meter, amount = account[column], holder[column]
  local columns = account.columns
  if column == (columns[USD] or columns[TOKENS] or columns[OUTPUT_TOKENS]) then
    amount = math.max(amount - (holder.margin or 0), 0)
  end
  meter.used = meter.used + amount
  if isDormant then
    meter.presumed = (meter.presumed or 0) + amount
  elseif account.log then
    logCharge(account, limit, column, amount)
  elseif account.credit then
    grants().followMeters(account, limit)
  end
end

-- A silent process's slots and token rates are free. What it held of a calendar limit or a budget counts as spent. Other
-- money stays held for one period, by when it would have drained. Returns whether the holder is to be kept.
local function countSilent(account, limit, holder, silentMs)
  local columns, isDormant = account.columns, silentMs <= DORMANT_MS
  if limit.kind == CALENDAR then
    if account.isNewPeriod then return false end
    for column = 1, #account do
      if column ~= columns[CONCURRENCY] then forfeit(account, limit, column, holder, isDormant) end
    end
  elseif limit.isBudget then
    forfeit(account, limit, columns[USD], holder, isDormant)
  elseif columns[USD] and silentMs < limit.ms then
    account[columns[USD]].held = account[columns[USD]].held + holder[columns[USD]]
    return true
  end
  return isDormant
end

local function addHolds(account, holder)
  for column = 1, #account do account[column].held = account[column].held + holder[column] end
end

-- Sums the holders into each meter's `held`.
local function sumHolds(account, limit)
  if account.own then addHolds(account, account.own) end
  local others = account.others
  for index = #others, 1, -1 do
    local silentMs = silenceOf(others[index].process)
    if silentMs < 0 then
      addHolds(account, others[index])
    elseif not countSilent(account, limit, others[index], silentMs) then
      table.remove(others, index)
    end
  end
end

-- Opens or closes a reservation of this process, and changes what it holds of the meter in `column`, if there is one.
local function changeHold(account, column, hold, margin, opens)
  -- A release finds no holder if Redis has lost its data, and then there is nothing to release.
  if not account.own and opens <= 0 then return end
  -- A new holder has a hold of 0 for each unit that there can be.
  local own = account.own or { process = thisProcess, open = 0, 0, 0, 0, 0, 0, 0 }
  own.open = own.open + opens
  account.own = own.open > 0 and own or nil
  if own.open <= 0 then
    -- With nothing open nothing is held, whatever rounding has left.
    for each = 1, #account do account[each].held = account[each].held - own[each] end
  elseif column then
    if hold < -own[column] then hold = -own[column] end
    own[column], account[column].held = own[column] + hold, account[column].held + hold
    if margin ~= 0 then own.margin = math.max((own.margin or 0) + margin, 0) end
  end
end

local function renewLease()
  redis.call('ZADD', PROCESSES_KEY, now + leaseMs, processId)
  redis.call('ZREMRANGEBYSCORE', PROCESSES_KEY, 0, now - DORMANT_MS)
  -- If this key were evicted, every process would count as dead. Format 1 gave it an expiry.
  redis.call('PERSIST', PROCESSES_KEY)
end
