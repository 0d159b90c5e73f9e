-- This is the second copy of core's meters/amendment.ts.
--
--   terms       version, keepUntil if they ever end, usedBefore by unit, and the json that the limiter gets back.
--   amendment   terms, the version that they `replaces`, a grantId and the number of its idsKey, and what it does besides:
--               a `grant`, the id of the grant that it `revokes`, or the charges of its entries if it `adjusts`
--
-- The ids of an account's grants are the fields of a hash, so that calls do not have to read them.

local AMENDED, REPEATED, OUTDATED, UNAVAILABLE = 0, 1, 2, 3

local amendments = cjson.decode(amendmentsJson)
-- The key of each id that this batch has added. An id is a digest of its account too.
local newIds = {}

-- The thresholds that a grant has brought the meter below can be reached again.
local function rearmAlerts(account, at)
  local _, _, unit, version, size, rate, _, leastNeed = decode(ENTRY_HEAD, operations, at)
  if account.kind ~= CALENDAR or size == 0 then return end
  local meter = account[account.columns[unit]]
  if leastNeed == GUESSED_PLAN and hasBetterPlan(meter, rate) then rate, version = meter.rate, nil end
  local share = shareOf(account, unit, size, meter.used - excessFor(account, unit, version, size, rate))
  meter.alerted = math.max(math.min(meter.alerted, share), 0)
end

local function replaceTerms(first, last, amendment)
  local key, limitNumber = decode('<dd', operations, first)
  local account = load(key, limits[limitNumber])
  if unreadable[key] then return UNAVAILABLE end
  unseal(account, account.limit)
  local terms, grantId, idsKey = amendment.terms, amendment.grantId, KEYS[KEYS_BEFORE_ACCOUNTS + amendment.idsKey]
  if grantId then
    local known = redis.pcall('HMGET', idsKey, grantId)
    if known.err then
      addNotice(UNREADABLE_KEY, amendment.idsKey)
      return UNAVAILABLE
    end
    if known[1] or newIds[grantId] then return REPEATED end
  end
  if not isOnTerms(amendment.replaces, account) then return OUTDATED end

  if grantId then
    newIds[grantId] = idsKey
    deleteAfter(idsKey, terms.keepUntil and terms.keepUntil - now or LONGEST_LIFE_MS)
  end
  account.terms, changed[key] = terms, true
  if amendment.revokes then
    return AMENDED, grants().remove(account, account.limit, function(grant) return grant.id == amendment.revokes end)
  end
  if amendment.adjusts then
    for at = first, last, ENTRY_BYTES do apply(at, APPLY) end
    return AMENDED
  end
  for at = first, last, ENTRY_BYTES do
    local _, _, unit, _, size, rate, _, leastNeed = decode(ENTRY_HEAD, operations, at)
    local meter = account[account.columns[unit]]
    forgiveOverride(account, meter, size, rate)
    if rate > 0 and not (leastNeed == GUESSED_PLAN and hasBetterPlan(meter, rate)) then meter.rate = rate end
  end
  if amendment.grant then grants().grant(account, account.limit, amendment.grant) end
  for at = first, last, ENTRY_BYTES do rearmAlerts(account, at) end
  return AMENDED
end

local function amend(first, last, number)
  local outcome, revoked = replaceTerms(first, last, amendments[number])
  addNotice(AMEND_OUTCOME, outcome, revoked and json()({ revoked = revoked }))
end

-- This comes after the accounts are written. An id without its grant would make the grant's next delivery a repeat.
local function saveIds()
  for grantId, idsKey in pairs(newIds) do redis.call('HSET', idsKey, grantId, 1) end
end

return { amend = amend, saveIds = saveIds }
