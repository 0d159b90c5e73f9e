-- One step of the search for accounts that are kept under a secret. It is a script of its own.
-- Each key is a marker, which says that the search for one limit has been finished and need not be repeated.

local cursor, pattern = ARGV[1], ARGV[2]

for _, marker in ipairs(KEYS) do
  if cursor == 'finished' then
    redis.call('SET', marker, '')
  elseif redis.call('EXISTS', marker) == 0 then
    return redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 1000)
  end
end
return false
