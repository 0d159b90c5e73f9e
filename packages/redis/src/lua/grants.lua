-- This is the second copy of core's meters/grants.ts. An account's `credit` goes by the names of its units.

local FOR_EVER = 9007199254740991
local UNIT_NUMBERS = { requests = 0, tokens = 1, inputTokens = 2, outputTokens = 3, usd = 4 }

local function creditsOf(account)
  return pairs(account.kind == CALENDAR and account.credit or NOBODY)
end

local function meterNamed(account, name)
  return account[account.columns[UNIT_NUMBERS[name]]]
end

-- The holds of a silent process count as used, but take nothing from the grants until it is given up.
local function usedIn(account, name)
  local meter = meterNamed(account, name)
  return meter.used - (meter.presumed or 0)
end

-- Gives nothing for an override that has ended.
local function overrideOf(account)
  local text = account.terms and account.terms.json
  local override = text and string.find(text, '"override"', 1, true) and cjson.decode(text).override
  return override and account.updatedAt < (override['until'] or math.huge) and override
end

local function allowanceAt(account, limit, name, rate)
  local override = overrideOf(account)
  local amount = override and override.amounts[name]
  return amount or floor((rate or meterNamed(account, name).rate) * limit.ms + 0.5)
end

-- An entry that was sized by other terms gives no `size`.
local function allowanceOf(account, limit, name, credit, size, rate)
  return size and size - (credit and credit.granted or 0) or allowanceAt(account, limit, name, rate)
end

local function excessFor(account, limit, name, size, rate)
  local credit = account.kind == CALENDAR and account.credit[name]
  if not credit or credit.granted <= 0 then return 0 end
  return max(credit.covered - allowanceOf(account, limit, name, credit, size, rate), 0)
end

local function publish(account, name, credit)
  local terms = account.terms
  if not terms then return end
  local shown = cjson.decode(terms.json)
  local sums = shown.credits and shown.credits.amounts or shown.topUps or {}
  if credit.granted == (sums[name] or 0) then return end
  terms.version, sums[name] = terms.version + (credit.granted - (sums[name] or 0)), credit.granted
  shown.idsUntil = shown.idsUntil or shown.credits and FOR_EVER or shown.topUpIdsUntil
  shown.credits = { amounts = sums, usedBefore = shown.credits and shown.credits.usedBefore or {} }
  shown.version, shown.topUps = terms.version, nil
  terms.json, terms.nextJson = json()(shown), nil
end

local function openCredit(account, name, covered)
  account.credit = account.credit or {}
  account.credit[name] = account.credit[name] or { granted = 0, covered = covered, drawn = 0, debtBefore = 0, grants = {} }
  return account.credit[name]
end

local function followChange(account, limit, name, charge, size, rate)
  local credit, used = account.credit and account.credit[name], usedIn(account, name)
  local allowance = allowanceOf(account, limit, name, credit, size, rate)
  if not credit then
    if used <= allowance or charge < 0 or limit.isLifetime then return end
    credit = openCredit(account, name, used - charge)
  end
  local granted = credit.granted
  reconcile(credit, used, allowance)
  if credit.granted ~= granted then publish(account, name, credit) end
end

local function followMeters(account, limit)
  for name, credit in creditsOf(account) do
    local granted = credit.granted
    reconcile(credit, usedIn(account, name), allowanceAt(account, limit, name))
    if credit.granted ~= granted then publish(account, name, credit) end
  end
end

local function refundLastPeriod(account, column, refund)
  for name, credit in creditsOf(account) do
    if meterNamed(account, name) == account[column] then
      refundLate(credit, refund)
      publish(account, name, credit)
    end
  end
end

local function publishAll(account, limit)
  followMeters(account, limit)
  for name, credit in creditsOf(account) do publish(account, name, credit) end
end

local function grant(account, limit, new)
  for name, amount in pairs(new.amounts) do
    addGrant(openCredit(account, name, limit.isLifetime and 0 or usedIn(account, name)), new, amount)
  end
  publishAll(account, limit)
end

local function remove(account, limit, isRemoved)
  followMeters(account, limit)
  local removed = {}
  for name, credit in creditsOf(account) do
    local left = removeGrants(credit, isRemoved)
    if left > 0 then removed[name] = left end
    publish(account, name, credit)
  end
  return removed
end

local function removeEnded(account, limit)
  for _, credit in creditsOf(account) do
    if hasAnyEnded(credit) then remove(account, limit, hasEnded) end
  end
end

local function closePeriod(account, limit)
  followMeters(account, limit)
  for name, credit in creditsOf(account) do
    endPeriod(credit, usedIn(account, name))
    publish(account, name, credit)
  end
  if not account.terms then account.credit = nil end
end

-- The two accounts share one hash of ids, so no grant is in both.
local function takeGrants(to, from)
  if not from.terms then return end
  if not to.terms then
    to.terms, to.credit = from.terms, from.credit
    return
  end
  local shown = cjson.decode(to.terms.json)
  shown.keepUntil, shown.idsUntil = nil, FOR_EVER
  to.terms.keepUntil, to.terms.json = nil, json()(shown)
  for name, credit in creditsOf(from) do
    for _, each in ipairs(credit.grants) do addGrant(openCredit(to, name, 0), each, each.left + each.drawn) end
    if to.credit and to.credit[name] then publish(to, name, to.credit[name]) end
  end
end

local function upgradeSums(account, limit)
  local shown = cjson.decode(account.terms.json)
  account.credit = {}
  for name, amount in pairs(shown.topUps or NOBODY) do
    addGrant(openCredit(account, name, 0), { ['until'] = account.updatedAt, isTopUp = true }, amount)
  end
  for name, amount in pairs(shown.credits and shown.credits.amounts or NOBODY) do
    addGrant(openCredit(account, name, 0), NOBODY, amount)
  end
  publishAll(account, limit)
end
