-- Runs the batch's operations in order, saves what they changed, and replies.

local RESERVE, INSPECT, MOVE = 0, 1, 3

local at = 1
while at <= #operations do
  -- `awaited` is the number of the limit in whose queue the call is first, or 0.
  local action, entryCount, awaited, first = decode('<ddd', operations, at)
  local last = first + (entryCount - 1) * ENTRY_BYTES
  if action == RESERVE then
    reserve(first, last, awaited)
  elseif action == MOVE then
    move(first, last)
  else
    for entry = first, last, ENTRY_BYTES do
      if action == INSPECT then inspect(entry) else apply(entry) end
    end
  end
  at = last + ENTRY_BYTES
end
saveChanged()

local reply = { now, readings, crossings }
redis.call('HSET', RECEIPTS_KEY, 'last', sequence, receiptField, cmsgpack.pack(reply))
if renews == 'renew' or not lastApplied then renewLease() end
return reply
