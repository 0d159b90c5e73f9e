-- What both scripts begin with. The files in this folder are joined in the order that script.ts gives.

local DAY_MS, WEEK_MS = 86400000, 604800000

-- A global is looked up by name on each use, and these are used for every meter.
local decode, encode, ceil, floor = struct.unpack, struct.pack, math.ceil, math.floor

-- The kinds of window. These numbers are stored in accounts.
local BUCKET, SLIDING, CALENDAR = 0, 1, 2
-- Units are numbered in the order of core's UNITS, and stored as a set of those bits.
local LAST_UNIT, TOKENS, OUTPUT_TOKENS, USD, CONCURRENCY = 5, 1, 3, 4, 5
local UNIT_NAMES = { [0] = 'requests', 'tokens', 'inputTokens', 'outputTokens', 'usd', 'concurrency' }
-- It stands for an anchor that a call does not give.
local NO_ANCHOR = -1e16
-- The rounding error that is forgiven when amounts are compared.
local TOLERANCE = 1e-8
