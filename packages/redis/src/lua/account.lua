-- An account is the meters of one limit for one scope, under one key.
--
--   account   a list of meters, with updatedAt, kind, units, columns (by unit), own and others (holders), and the
--             log of a sliding window, the previous period of a calendar, and the queue, terms, credit and
--             anchored that turns.lua, amend.lua, grants.lua and anchors.lua describe. A loaded one has its limit, and a
--             period with a start and a finish
--   meter     used, held, rate, and outflow in a bucket or alerted in a calendar period
--   holder    process, open, what that process holds of each meter by the meter's column, and the margin in its money
--
-- It is stored as little-endian doubles, followed by a MessagePack map if it has any of those optional parts:
--
--   cells, updatedAt, kind, units, (used, held, rate, outflow or alerted) per meter, (process, open, holds) per holder
--   { log = { time, amount per meter, ... }, previous = { updatedAt, used per meter }, queue = ..., terms = ..., anchored = ... }
--
-- Format 2 adds a row (-margin, 0, zeros) after a holder that has a margin. Readers of format 1 skip a row with nothing open.
-- Format 3 adds `credit` to the map. It goes inside the terms if there are any, where a reader of format 2 keeps it.
-- It also adds the seal, which seal.lua describes.

local CELL_BYTES, HEAD_CELLS, SEAL_BYTES = 8, 4, 32

-- Gives a table that works out each of its values once, when it is first looked up.
local function memo(make)
  return setmetatable({}, { __index = function(known, key) known[key] = make(key) return known[key] end })
end

-- By count: the `struct` format of that many doubles.
local doubles = memo(function(count) return '<' .. string.rep('d', count) end)

-- By set of units: the column of each unit in it, counting from 1, and their `count`.
local columnsOf = memo(function(units)
  local columns = { count = 0 }
  for unit = 0, LAST_UNIT do
    if bit.band(units, 2 ^ unit) ~= 0 then
      columns.count = columns.count + 1
      columns[unit] = columns.count
    end
  end
  return columns
end)

-- Shared by all accounts that no other process holds anything of. It is never changed.
local NOBODY = {}

local function emptyAccount(kind, units, updatedAt)
  -- The two nils size the table for two meters, as growing it later is slow.
  return { nil, nil, updatedAt = updatedAt, kind = kind, units = units, columns = columnsOf[units], others = NOBODY }
end

local function newAccount(kind, units, updatedAt)
  local account = emptyAccount(kind, units, updatedAt)
  for column = 1, account.columns.count do account[column] = { used = 0, held = 0, rate = 0, outflow = 0, alerted = 0 } end
  if kind == SLIDING then account.log = {} end
  return account
end

local function addHolder(account, holder)
  if holder.process == thisProcess then
    account.own = holder
  elseif account.others == NOBODY then
    account.others = { holder }
  else
    table.insert(account.others, holder)
  end
end

local function decodeRest(account, bytes)
  local rest = cmsgpack.unpack(bytes)
  account.log, account.previous, account.queue = rest.log, rest.previous, rest.queue
  account.terms, account.credit, account.anchored = rest.terms, (rest.terms or rest).credit, account.anchored or rest.anchored
end

local function decodeAccount(bytes)
  local cellCount, updatedAt, kind, units, at = decode('<dddd', bytes)
  assert((kind == BUCKET or kind == SLIDING or kind == CALENDAR) and units >= 1 and updatedAt == updatedAt)
  local account = emptyAccount(kind, units, updatedAt)
  local count = account.columns.count
  assert(cellCount >= HEAD_CELLS + count * 4)
  for column = 1, count do
    -- What is held is summed afresh from the holders, as some of them may have gone silent.
    local used, _, rate, last, nextAt = decode('<dddd', bytes, at)
    if kind == CALENDAR then
      account[column], at = { used = used, held = 0, rate = rate, alerted = last }, nextAt
    else
      account[column], at = { used = used, held = 0, rate = rate, outflow = last }, nextAt
    end
  end
  local holder
  while at < cellCount * CELL_BYTES do
    local first, open, holdsAt = decode('<dd', bytes, at)
    if open > 0 then
      holder = { process = first, open = open, decode(doubles[count], bytes, holdsAt) }
      addHolder(account, holder)
    elseif open < 0 then
      local version, keepUntil, changesAt, anchor = decode('<dddd', bytes, #bytes + 1 - SEAL_BYTES)
      account.terms = { version = version, keepUntil = keepUntil, changesAt = changesAt, anchor = anchor }
      account.sealed = string.sub(bytes, at)
      return account
    elseif holder and first < 0 then
      holder.margin = -first
    end
    at = holdsAt + count * CELL_BYTES
  end
  if at <= #bytes then decodeRest(account, string.sub(bytes, at)) end
  if kind == SLIDING and not account.log then account.log = {} end
  return account
end

-- Every account is put together in this one list, so that it takes only one call to encode.
local cells = {}

-- Puts a holder into `cells` after the first `count` of them, and returns the new count.
local function appendHolder(holder, meterCount, count)
  cells[count + 1], cells[count + 2] = holder.process, holder.open
  for column = 1, meterCount do cells[count + 2 + column] = holder[column] end
  count = count + 2 + meterCount
  if not holder.margin or holder.margin == 0 then return count end
  cells[count + 1] = -holder.margin
  for cell = 2, 2 + meterCount do cells[count + cell] = 0 end
  return count + 2 + meterCount
end

local function encodeRest(account)
  local terms, credit = account.terms, account.credit
  local rest = { log = account.log, previous = account.previous, queue = account.queue, terms = terms, anchored = account.anchored }
  if terms then terms.credit = credit else rest.credit = credit end
  return cmsgpack.pack(rest)
end

local function encodeAccount(account)
  local kind, own, others, count = account.kind, account.own, account.others, HEAD_CELLS
  for column = 1, #account do
    local meter = account[column]
    -- The holds of a silent process count as used only until it comes back, so they are not stored as used.
    local used, last = meter.used - (meter.presumed or 0), kind == CALENDAR and meter.alerted or meter.outflow
    cells[count + 1], cells[count + 2], cells[count + 3], cells[count + 4] = used, meter.held, meter.rate, last
    count = count + 4
  end
  if own then count = appendHolder(own, #account, count) end
  for index = 1, #others do count = appendHolder(others[index], #account, count) end
  local sealed = account.sealed
  cells[1], cells[2], cells[3], cells[4] = sealed and count + 2 + #account or count, account.updatedAt, kind, account.units
  local bytes = encode(doubles[count], unpack(cells, 1, count))
  if sealed then return bytes .. sealed end
  local hasRest = account.log or account.previous or account.queue or account.terms or account.credit or account.anchored
  return hasRest and bytes .. encodeRest(account) or bytes
end
