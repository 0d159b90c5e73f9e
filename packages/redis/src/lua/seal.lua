-- Decoding an account's terms and credit would cost more than all the rest of a call, and most calls need not do it. While
-- the allowance and the grants stay the same, any number of charges can be followed in one step later. So a calendar
-- account with terms is saved sealed. These three parts follow its holders, and a plain call copies them as they are:
--
--   a row                  0, -1, usedBefore per meter
--   the map
--   a MessagePack string   the doubles version, keepUntil, changesAt (when a grant or the override ends) and anchor
--
-- Anything else unseals the account first. Readers of format 2 skip the row and the string.
-- This file follows grants.lua, in one chunk.

local STRING_HEADER = string.char(0xd9, SEAL_BYTES)

local function unseal(account, limit)
  decodeRest(account, string.sub(account.sealed, (2 + #account) * CELL_BYTES + 1, -1 - #STRING_HEADER - SEAL_BYTES))
  account.sealed = nil
  followMeters(account, limit)
end

-- An account with a queue or an excess is left open, as each call has to allow for those.
local function seal(account)
  if account.queue then return end
  local terms, override = account.terms, overrideOf(account)
  local changesAt = override and override['until'] or math.huge
  for name, credit in creditsOf(account) do
    if excessFor(account, account.limit, name) > 0 then return end
    for _, grant in ipairs(credit.grants) do changesAt = min(changesAt, not grant.isTopUp and grant['until'] or math.huge) end
  end
  local row = { 0, -1 }
  for unit = 0, LAST_UNIT do
    if account.columns[unit] then row[#row + 1] = terms.usedBefore[unit + 1] end
  end
  local anchor = account.anchored and account.anchored.anchor or NO_ANCHOR
  local summary = encode('<dddd', terms.version, terms.keepUntil or math.huge, changesAt, anchor)
  account.sealed = encode(doubles[#row], unpack(row)) .. encodeRest(account) .. STRING_HEADER .. summary
end

return {
  excessFor = excessFor, followChange = followChange, followMeters = followMeters, refundLastPeriod = refundLastPeriod,
  grant = grant, remove = remove, removeEnded = removeEnded, closePeriod = closePeriod, takeGrants = takeGrants,
  upgradeSums = upgradeSums, seal = seal, unseal = unseal,
}
