-- Runs the batch's operations in order, saves what they changed, and replies.

-- Gives the turn that starts at a byte, and the byte after it.
local function readTurn(at, rank)
  local limitNumber, key, length, isNew, waiting, flows, nextAt = decode('<dddddd', operations, at)
  local limit = limits[limitNumber]
  return { rank = rank, limit = limit, key = key, length = length, isNew = isNew == 1, waiting = waiting, flows = flows }, nextAt
end

local at = 1
while at <= #operations do
  -- The operand is a reservation's rank, or the id that this process had before Redis lost its data.
  local action, entryCount, operand, first = decode('<ddd', operations, at)
  local turn
  if action == RESERVE_IN_TURN then turn, first = readTurn(first, operand) end
  local last = first + (entryCount - 1) * ENTRY_BYTES
  if action == RESERVE or turn then
    reserve(first, last, operand, turn)
  elseif action == MOVE then
    repairs().move(first, last)
  elseif action == RETIRE then
    repairs().retire(operand)
  elseif action == RESTORE then
    repairs().restore(first, operand)
  else
    for entry = first, last, ENTRY_BYTES do
      if action == INSPECT then inspect(entry) else apply(entry, action) end
    end
  end
  at = last + ENTRY_BYTES
end
saveChanged()

if renews == 'renew' or not lastApplied then
  renewLease()
  noteEvictionPolicy()
end
local reply = { now, readings, crossings, notices }
redis.call('HSET', RECEIPTS_KEY, 'last', sequence, receiptField, cmsgpack.pack(reply))
-- A process's first batch creates its receipts.
if renews == 'renew' or not lastApplied then redis.call('EXPIRE', RECEIPTS_KEY, WEEK_SECONDS) end
return reply
