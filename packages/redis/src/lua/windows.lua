-- How used capacity comes back. This is the second copy of core's meters/bucket.ts, sliding.ts and calendar.ts.
-- A sliding window's log is one flat list of rows, oldest first. A row is a time, followed by one amount per meter.

-- Charges in the same 1/120 of the period share a row.
local SLOTS = 120
-- A clock that goes back by less than this is waited for.
local MIN_STEP_MS = 1000

local function unseal(account, limit)
  if account.sealed then grants().unseal(account, limit) end
end

local function advanceBucket(account, elapsed)
  for column = 1, #account do
    local meter = account[column]
    local used, drained = meter.used, elapsed * meter.rate
    if drained > used then drained = used end
    meter.used, meter.outflow = used - drained, meter.outflow + drained
  end
end

local function advanceSliding(account, limit)
  local log, row = account.log, 1
  while row <= #log and log[row] + limit.ms <= now do
    -- The last row empties the meters exactly, whatever rounding has left.
    local isLast = row + #account == #log
    for column, meter in ipairs(account) do meter.used = isLast and 0 or meter.used - log[row + column] end
    row = row + 1 + #account
  end
  if row > 1 then account.log = { unpack(log, row) } end
end

-- The last period's spend is kept for a day, in case the server's clock is ahead and will be set back.
local function startPeriod(account, limit)
  unseal(account, limit)
  if account.credit then grants().closePeriod(account, limit) end
  account.isNewPeriod, account.previous = true, { account.updatedAt }
  for column, meter in ipairs(account) do
    account.previous[1 + column], meter.used, meter.alerted = meter.used, 0, 0
  end
end

-- A limiter's clock does not count, as several may disagree. Nor does a step that the process has yet to learn of, for it
-- has then sent calendar periods that all lie ahead.
local function hasClockSteppedBack(account, limit)
  return account.updatedAt - now > MIN_STEP_MS and givenTime == '' and (limit.kind ~= CALENDAR or now >= account.period.start)
end

-- Follows a server's clock that has been set back. Durations carry on from where they were.
local function stepBack(account, limit)
  unseal(account, limit)
  local log, previous = account.log, account.previous
  for row = 1, log and #log or 0, 1 + #account do log[row] = log[row] + now - account.updatedAt end
  if limit.kind == CALENDAR and account.updatedAt >= account.period.finish and previous and previous[1] >= account.period.start then
    for column, meter in ipairs(account) do meter.used = meter.used + (previous[1 + column] or 0) end
    account.previous = nil
    -- That use has been paid for once.
    for unit, name in pairs(account.credit and UNIT_NAMES or NOBODY) do
      local credit = account.credit[name]
      if credit then credit.covered = credit.covered + (previous[1 + account.columns[unit]] or 0) end
    end
  end
  account.updatedAt = now
end

-- Lets the time pass.
local function advance(account, limit)
  local elapsed = now - account.updatedAt
  if elapsed <= 0 then return end
  if limit.kind == BUCKET then
    advanceBucket(account, elapsed)
  elseif limit.kind == SLIDING then
    advanceSliding(account, limit)
  else
    if account.credit then grants().removeEnded(account, limit) end
    if account.updatedAt < account.period.start then startPeriod(account, limit) end
  end
  if account.previous and now - account.period.start > DAY_MS then account.previous = nil end
  account.updatedAt = now
end

local function logCharge(account, limit, column, amount)
  local log, at = account.log, account.updatedAt
  local row = #log - #account
  if row < 1 or floor(log[row] * SLOTS / limit.ms) ~= floor(at * SLOTS / limit.ms) then
    row = #log + 1
    for cell = row, row + #account do log[cell] = 0 end
  end
  log[row], log[row + column] = at, log[row + column] + amount
end

-- Takes up to `amount` off a meter. A refund returns only the part of its charge that is still there.
-- An operator's credit has no `chargedAt`.
local function refund(account, limit, column, amount, charged, chargedAt, mark)
  if limit.kind == CALENDAR and chargedAt and chargedAt < account.period.start then
    return account.credit and grants().refundLastPeriod(account, column, amount)
  end
  local meter = account[column]
  -- The holds of a silent process only count as used, and are not there to be taken off.
  local most = meter.used - (meter.presumed or 0)
  if amount > most then amount = most end
  if limit.kind == BUCKET then
    local undrained = chargedAt and charged - (account.updatedAt - chargedAt) * meter.rate or amount
    if undrained < amount then amount = math.min(amount, math.max(undrained, mark - meter.outflow, 0)) end
    meter.used, meter.outflow = meter.used - amount, meter.outflow + amount
  elseif limit.kind == CALENDAR then
    meter.used = meter.used - amount
    -- A meter that an operator has emptied raises its alerts afresh.
    if not chargedAt and meter.used == 0 then meter.alerted = 0 end
  elseif not chargedAt or chargedAt + limit.ms > account.updatedAt then
    local log, taken = account.log, 0
    -- A refund begins at its own charge. A credit begins at the latest, so that it does not expire with an old one.
    local first, last, step = 1, #log - #account, 1 + #account
    if not chargedAt then first, last, step = last, first, -step end
    for row = first, last, step do
      if not chargedAt or log[row] >= chargedAt then
        local part = math.min(amount - taken, log[row + column])
        log[row + column], taken = log[row + column] - part, taken + part
      end
    end
    meter.used = meter.used - taken
  end
end

-- Gives the time until `excess` has left a meter.
local function msToDrain(account, limit, column, excess, rate)
  if limit.kind == BUCKET then return excess / rate end
  if limit.kind == CALENDAR then return account.period.finish - account.updatedAt end
  local log = account.log
  for row = 1, #log, 1 + #account do
    excess = excess - log[row + column]
    if excess <= 0 then return log[row] + limit.ms - account.updatedAt end
  end
  return limit.ms
end

-- A reply cannot carry infinity.
local NEVER = -1

-- Gives the whole milliseconds until what a meter has used is down to `level`. It never goes below `lowest`.
local function msUntil(level, account, limit, column, rate, lowest)
  local excess = account[column].used - level
  if excess <= TOLERANCE then return 0 end
  if level < lowest or limit.isLifetime or (rate == 0 and limit.kind == BUCKET) then return NEVER end
  local ms = ceil(msToDrain(account, limit, column, excess, rate) - TOLERANCE)
  return ms > 1 and ms or 1
end
