-- The operations that put stored accounts right, after Redis has lost data or a key has come to be hashed.

-- Whatever is still held under this id is forfeited for good, as each account is next read.
local function retire(process)
  redis.call('ZREM', PROCESSES_KEY, string.format('%d', process))
end

-- Enters a hold that is really open under this process's present id, and takes it off the id that it had before.
-- That id is 0 for a hold that Redis has lost.
local function restore(at, formerProcess)
  local _, _, unit, _, _, _, _, _, _, hold, margin = decode(ENTRY, operations, at)
  local account = apply(at, RESTORE)
  local column = account.columns[unit]
  for _, holder in ipairs(account.others) do
    if holder.process == formerProcess and column then
      holder[column] = math.max(holder[column] - hold, 0)
      holder.margin = holder.margin and math.max(holder.margin - margin, 0)
    end
  end
end

-- Moves the account under one key into that under another. A second move finds nothing, and so changes nothing.
local function move(fromKey, toKey, limit)
  local from, to = load(fromKey, limit), load(toKey, limit)
  if unreadable[fromKey] or unreadable[toKey] then return end
  unseal(from, limit)
  unseal(to, limit)
  if msUntilEmpty(to, limit) == 0 then
    accounts[toKey] = from
  else
    grants().takeGrants(to, from)
    for unit = 0, LAST_UNIT do
      local source, column = from[from.columns[unit]], to.columns[unit]
      if source and column and source.used > 0 then
        to[column].used = to[column].used + source.used
        to[column].alerted = source.alerted and math.max(source.alerted, to[column].alerted)
        if to.log then logCharge(to, limit, column, source.used) end
      end
    end
    grants().followMeters(to, limit)
  end
  accounts[fromKey] = newAccount(limit.kind, limit.units, now)
  accounts[fromKey].limit, accounts[fromKey].period = limit, limit
  movedAway[fromKey], changed[toKey] = true, true
end

return { retire = retire, restore = restore, move = move }
