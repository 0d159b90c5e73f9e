-- Sets `now` to the server's time, unless the process has given its own.

local now = tonumber(givenTime)
if not now then
  local time = redis.pcall('TIME')
  if time.err then return redis.error_reply('ERR tokenweir needs the TIME command. Add +time to the ACL of this Redis user.') end
  local seconds, microseconds = unpack(time)
  now = seconds * 1000 + floor(microseconds / 1000)
end
