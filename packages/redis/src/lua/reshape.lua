-- This file uses `newAccount` and `addHolder` from account.lua.

-- Gives the account for a limit whose window or units have changed, with what was used and held.
-- Units that the limit no longer has are kept, for open leases and for a change back.
local function reshape(old, limit)
  local new = newAccount(limit.kind, bit.bor(old.units, limit.units), old.updatedAt)
  if old.credit and limit.kind ~= CALENDAR then grants().closePeriod(old, limit) end
  new.terms, new.credit, new.anchored = old.terms, old.credit, old.anchored
  -- By new column: the old one, or false for a unit that is new.
  local oldColumnOf = {}
  for unit = 0, LAST_UNIT do
    if new.columns[unit] then oldColumnOf[new.columns[unit]] = old.columns[unit] or false end
  end
  -- Appends one amount per new column to `target`. The old ones are in `source`, just after `offset`.
  local function appendColumns(target, source, offset)
    for _, oldColumn in ipairs(oldColumnOf) do target[#target + 1] = oldColumn and source[offset + oldColumn] or 0 end
    return target
  end

  local oldUsed = {}
  for column, oldColumn in ipairs(oldColumnOf) do
    local from, to = old[oldColumn], new[column]
    if from then
      to.used, to.rate, oldUsed[oldColumn] = from.used, from.rate, from.used
      if old.kind == new.kind then to.outflow, to.alerted = from.outflow, from.alerted end
    end
  end
  local function moveHolder(holder)
    addHolder(new, appendColumns({ process = holder.process, open = holder.open, margin = holder.margin }, holder, 0))
  end
  if old.own then moveHolder(old.own) end
  for _, holder in ipairs(old.others) do moveHolder(holder) end
  if new.kind == SLIDING and old.kind == SLIDING then
    for row = 1, #old.log, 1 + #old do
      new.log[#new.log + 1] = old.log[row]
      appendColumns(new.log, old.log, row)
    end
  elseif new.kind == SLIDING then
    new.log = appendColumns({ old.updatedAt }, oldUsed, 0)
  elseif new.kind == CALENDAR and old.kind == SLIDING and #old.log > 0 then
    -- A calendar keeps the total if its last charge fell in the present period.
    new.updatedAt = old.log[#old.log - #old]
  end
  return new
end

return { reshape = reshape }
