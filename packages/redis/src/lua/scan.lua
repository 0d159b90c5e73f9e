-- One step of the search for a limit's accounts that are kept under a secret. It is a script of its own.
-- A marker says that a search has been finished, so that other processes need not repeat it.

local marker, cursor, pattern = KEYS[1], ARGV[1], ARGV[2]
local WEEK_SECONDS = 604800

if cursor == 'finished' then return redis.call('SETEX', marker, WEEK_SECONDS, '') end
if redis.call('EXISTS', marker) == 1 then return false end
return redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 1000)
