-- Gives the next cursor, the time, and three texts for each account that this step has found. listing.ts reads them.

-- Gives the account as JSON, with the cells of core's meters/account.ts. A listing needs no count of open
-- reservations, so that is 0. cjson would round numbers to 14 digits.
local function describe(account)
  account.period = limit
  unseal(account, limit)
  -- The process knows the calendar periods of every anchor, and lets their time pass itself.
  if account.kind == limit.kind and limit.kind ~= CALENDAR then advance(account, limit) end
  -- The account may be from before its limit counted money.
  if account.columns[USD] or not limit.isBudget then sumHolds(account, limit) end
  local meters, lastRow = {}, {}
  for column, meter in ipairs(account) do
    meters[column] = string.format('%.17g,%.17g,%.17g,%.17g', meter.used, meter.held, meter.rate, meter.alerted or 0)
    if account.log then lastRow[column] = string.format(',%.17g', meter.used) end
  end
  -- The whole of a sliding window's log goes as one row, at the time of its last charge.
  local log = account.log and string.format(',%.17g', account.log[#account.log - #account] or now) .. table.concat(lastRow) or ''
  local anchor = account.anchored and string.format('%.17g', account.anchored.anchor) or 'null'
  local cells = string.format('[%.17g,0,%s%s]', account.updatedAt, table.concat(meters, ','), log)
  local credit = account.credit and next(account.credit) and json()(account.credit) or 'null'
  return string.format('[%d,%d,%s,%s,%s]', account.kind, account.units, anchor, cells, credit)
end

local nextCursor, keys = '0', { KEY_START .. scope }
if cursor ~= 'one' then
  local pattern = string.gsub(KEY_START, '[%*%?%[%]\\]', '\\%0') .. '*'
  nextCursor, keys = unpack(redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', keysPerStep))
end

local reply = { nextCursor, string.format('%d', now) }
for index, bytes in ipairs(#keys > 0 and redis.call('MGET', unpack(keys)) or {}) do
  local isReadable, account = pcall(decodeAccount, bytes)
  if isReadable then
    local count = #reply
    reply[count + 1] = string.sub(keys[index], #KEY_START + 1)
    reply[count + 2], reply[count + 3] = describe(account), account.terms and account.terms.json or ''
  end
end
return reply
