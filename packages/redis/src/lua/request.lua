-- The arguments of one script call, which is one numbered batch of operations from one process.
-- The files in this folder are joined into one script, in the order that script.ts gives.

local RECEIPTS_KEY, PROCESSES_KEY, EXPIRIES_KEY = KEYS[1], KEYS[2], KEYS[3]
-- The accounts' keys come after those three.
local KEYS_BEFORE_ACCOUNTS = 3
local DAY_MS, WEEK_MS = 86400000, 604800000

-- The reply's notices each have a kind, a value and perhaps some text. batch.ts reads them.
local DATA_LOST, UNREADABLE_KEY, EVICTS_ANY_KEY, OTHER_TERMS, AMEND_OUTCOME = 0, 1, 2, 3, 4
local notices = {}

local function addNotice(kind, value, text)
  notices[#notices + 1] = { kind, value, text }
end

local processId, sequence, lastAnswered, receiptField, leaseMs, renews, givenTime, limitsJson, operations, amendmentsJson = unpack(ARGV)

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

-- A global is looked up by name on each use, and these are used for every meter.
local decode, encode, ceil, floor = struct.unpack, struct.pack, math.ceil, math.floor

local thisProcess = tonumber(processId)
local now = tonumber(givenTime)
if not now then
  local time = redis.pcall('TIME')
  if time.err then return redis.error_reply('ERR tokenweir needs the TIME command. Add +time to the ACL of this Redis user.') end
  local seconds, microseconds = unpack(time)
  now = seconds * 1000 + floor(microseconds / 1000)
end

-- The kinds of window. These numbers are stored in accounts.
local BUCKET, SLIDING, CALENDAR = 0, 1, 2
-- Units are numbered in the order of core's UNITS, and stored as a set of those bits.
local LAST_UNIT, USD, CONCURRENCY = 5, 4, 5
-- The rounding error that is forgiven when amounts are compared.
local TOLERANCE = 1e-8

-- A limit has `kind`, `ms`, `units`, `reach`, `isBudget` and `mustNotBeEvicted`.
-- A calendar limit also has `alertAt`, the `start` and `finish` of its period, and an `anchor` if that depends on the caller.
local NO_ANCHOR = -1e16
local limits = cjson.decode(limitsJson)
for _, limit in ipairs(limits) do
  if limit.isLifetime then limit.start, limit.finish = 0, math.huge end
  -- The process sends three periods, since its clock may differ from the server's.
  for _, period in ipairs(limit.periods or {}) do
    if not limit.start or now >= period.start then limit.start, limit.finish = period.start, period.finish end
  end
end
