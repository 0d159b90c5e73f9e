-- Says how much of this server's history all its replicas have. replication.ts waits for that before it confirms a change.
--
-- A planned failover promotes a replica first, and the old primary takes writes until it is demoted. All that it can see of
-- this is that a replica has left. So the number of replicas is kept, and nothing counts as replicated while one is missing.
--
--   record   history (the server's replication id), the count of replicas that it should have, shortSince if it has fewer,
--            lookedAt, and how many syncs its replicas had begun by then

-- Sentinel takes 10 to 20 s to demote a primary. A replica that is missing for longer than this has gone for good.
local MAX_ABSENCE_MS = 30000

-- Gives the number of replicas that are online, and the offset that all of them have confirmed.
local function onlineReplicas(info)
  local count, least = 0, math.huge
  for offset in string.gmatch(info, 'state=online,offset=(%d+)') do count, least = count + 1, math.min(least, tonumber(offset)) end
  return count, least
end

-- A replica that is promoted begins a history of its own, and so does not wait for the replicas of the old primary.
local function recordOf(history)
  local isReadable, record = pcall(cmsgpack.unpack, redis.call('MGET', REPLICAS_KEY)[1])
  if isReadable and type(record) == 'table' and record.history == history then return record end
  return { history = history, count = 0, syncs = 0, lookedAt = 0 }
end

-- Gives the number of replicas that the server should have.
local function expectedCount(history, online)
  local record = recordOf(history)
  local full, partial = string.match(redis.call('INFO', 'stats'), 'sync_full:(%d+)%s+sync_partial_ok:(%d+)')
  local syncs = (full or 0) + (partial or 0)
  -- A replica that joined while nobody was looking may have left just now.
  if syncs > record.syncs and now - record.lookedAt > MAX_ABSENCE_MS then
    record.count, record.shortSince = math.max(record.count, 1), nil
  end
  record.shortSince = math.min(record.shortSince or now, now)
  if online >= record.count or now - record.shortSince > MAX_ABSENCE_MS then record.count, record.shortSince = online, nil end
  record.syncs, record.lookedAt = syncs, now
  redis.call('SET', REPLICAS_KEY, cmsgpack.pack(record))
  return record.count
end

-- Adds no notice if there are no replicas to wait for, or if the server will not say.
local function report()
  local info = redis.pcall('INFO', 'replication')
  -- Only a server that has had a replica, or has been one, keeps a backlog.
  if type(info) ~= 'string' or not string.find(info, 'repl_backlog_active:1', 1, true) then return end
  local online, least = onlineReplicas(info)
  local expected = expectedCount(string.match(info, 'master_replid:(%x+)'), online)
  if expected == 0 then return end
  local written, replicated = string.match(info, 'master_repl_offset:(%d+)'), online == expected and least or -1
  addNotice(REPLICAS, 0, string.format('{"online":%d,"written":%s,"replicated":%.0f}', online, written, replicated))
end

return { report = report }
