-- Grants and overrides. This is the second copy of core's meters/amendment.ts.
--
--   terms       version, keepUntil if they ever end, usedBefore by unit, and the json that the limiter gets back.
--               With top-ups, nextJson is what follows when the period ends.
--   amendment   terms, the version that they `replaces`, and for a grant its grantId and the number of its idsKey
--
-- The ids of an account's grants are the fields of a hash, so that calls do not have to read them.

local AMENDED, REPEATED, OUTDATED, UNAVAILABLE = 0, 1, 2, 3

local amendments = cjson.decode(amendmentsJson)
-- The key of each id that this batch has added. An id is a digest of its account too.
local newIds = {}

local function replaceTerms(first, last, amendment)
  local key, limitNumber = decode('<dd', operations, first)
  local account = load(key, limits[limitNumber])
  if unreadable[key] then return UNAVAILABLE end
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
  for at = first, last, ENTRY_BYTES do
    local _, _, unit, _, size, rate = decode(ENTRY_HEAD, operations, at)
    local meter = account[account.columns[unit]]
    forgiveOverride(account, meter, size, rate)
    if rate > 0 then meter.rate = rate end
    -- The thresholds that a top-up has brought the meter below can be reached again.
    if account.kind == CALENDAR and size > 0 then
      meter.alerted = math.max(math.min(meter.alerted, shareOf(account, unit, size)), 0)
    end
  end
  return AMENDED
end

local function amend(first, last, number)
  addNotice(AMEND_OUTCOME, replaceTerms(first, last, amendments[number]))
end

-- This comes after the accounts are written. An id without its grant would make the grant's next delivery a repeat.
local function saveIds()
  for grantId, idsKey in pairs(newIds) do redis.call('HSET', idsKey, grantId, 1) end
end

return { amend = amend, saveIds = saveIds }
