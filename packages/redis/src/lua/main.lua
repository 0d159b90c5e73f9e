-- Runs the batch's operations in order, saves what they changed, and replies.

-- Gives the turn that starts at a byte, and the byte after it.
local function readTurn(at, rank)
  local turn, limitNumber, isNew = { rank = rank }, nil, nil
  limitNumber, turn.key, turn.length, isNew, turn.starvingSince, turn.waiting, turn.flows, at = decode('<ddddddd', operations, at)
  turn.limit, turn.isNew = limits[limitNumber], isNew == 1
  return turn, at
end

local at = 1
while at <= #operations do
  -- The argument is a former id of the process, or the number of an amendment.
  local action, entryCount, rank, argument, first = decode('<dddd', operations, at)
  local turn
  if action == RESERVE_IN_TURN then turn, first = readTurn(first, rank) end
  local last = first + (entryCount - 1) * ENTRY_BYTES
  if action == RESERVE or turn then
    reserve(first, last, rank, turn)
  elseif action == APPLY or action == FILL then
    for entry = first, last, ENTRY_BYTES do apply(entry, action) end
  elseif action == INSPECT then
    for entry = first, last, ENTRY_BYTES do inspect(entry) end
  elseif action == LEAVE_QUEUE then
    leaveQueue(first)
  elseif action == AMEND then
    amending().amend(first, last, argument)
  elseif action == MOVE then
    local fromKey, toKey, limitNumber, after = decode('<ddd', operations, first)
    repairs().move(fromKey, toKey, limits[limitNumber])
    last = after - ENTRY_BYTES
  elseif action == RESTORE then
    repairs().restore(first, argument)
  elseif action == RETIRE then
    repairs().retire(argument)
  end
  at = last + ENTRY_BYTES
end

-- Redis does not undo a script that fails, and the batch would be sent again. So every command that an ACL or a junk key
-- could make fail is used before the first account is written.
if renews == 'renew' or not lastApplied then
  renewLease()
  redis.call('HSET', RECEIPTS_KEY, 'last', sequence - 1)
  deleteAfter(RECEIPTS_KEY, WEEK_MS)
  noteEvictionPolicy()
end
-- Renewals look too, so that the number of replicas is known before an amendment needs it.
if renews == 'renew' or checksReplicas == 'check' or amendmentsJson ~= '' then replicas().report() end
saveChanged()
if amendmentsJson ~= '' then amending().saveIds() end

local reply = { now, readings, crossings, notices }
redis.call('HSET', RECEIPTS_KEY, 'last', sequence, receiptField, cmsgpack.pack(reply))
return reply
