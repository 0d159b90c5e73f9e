-- The arguments of one script call, which is one numbered batch of operations from one process.

local RECEIPTS_KEY, PROCESSES_KEY, EXPIRIES_KEY, REPLICAS_KEY = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
-- The accounts' keys come after those four.
local KEYS_BEFORE_ACCOUNTS = 4

-- The reply's notices each have a kind, a value and perhaps some text. batch.ts reads them.
local DATA_LOST, UNREADABLE_KEY, EVICTS_ANY_KEY, OTHER_TERMS, AMEND_OUTCOME, REPLICAS = 0, 1, 2, 3, 4, 5
local notices = {}

local function addNotice(kind, value, text)
  notices[#notices + 1] = { kind, value, text }
end

local processId, sequence, lastAnswered, receiptField, leaseMs, renews, checksReplicas, givenTime, limitsJson, operations, amendmentsJson = unpack(ARGV)

-- Batches apply once and in order, however often and however late they are sent.
local lastApplied, earlierReply = unpack(redis.call('HMGET', RECEIPTS_KEY, 'last', receiptField))
do
  local last = tonumber(lastApplied) or 0
  -- After a failover or a restart, Redis may lack batches that it has answered.
  if last < tonumber(lastAnswered) then
    addNotice(DATA_LOST, last)
    last = tonumber(lastAnswered)
  end
  if tonumber(sequence) <= last then return earlierReply and cmsgpack.unpack(earlierReply) or {} end
  if tonumber(sequence) > last + 1 then return redis.error_reply('TOKENWEIR_GAP an earlier batch has not arrived') end
end

local thisProcess = tonumber(processId)
