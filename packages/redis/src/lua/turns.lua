-- Priority and fair shares across processes. The README in core's queue folder derives the order.
--
-- An account has a `queue` only while some process is waiting for it:
--
--   queue.adverts   one for each such process, which describes its best waiter. Among equals, the first goes first.
--   queue.clocks    by rank: the virtual time `now`, the `finishes` of keys' latest turns, and their `count`
--
-- A `turn` describes the waiter that is being tried. It has the fields of core's Turn, and `rank`. Its `starvingSince` is 0
-- unless it is starving. While a batch runs, `account.refusedNeeds` is what the first waiter that it refused needs.

-- An advert is stored as a list, with these fields. Its needs follow them, one for each column. PROGRESS is the virtual time
-- that the process has been served up to, if all its flows are taken together.
local PROCESS, UNTIL, RANK, KEY, TAG, LENGTH, WAITING, FLOWS, PROGRESS = 1, 2, 3, 4, 5, 6, 7, 8, 9
local BEFORE_NEEDS = PROGRESS

-- An advert lasts for this long, so a dead or frozen process holds up the others for no longer.
local ADVERT_MS = 500
-- A clock with this many keys forgets the half that are least far ahead.
local MAX_KEYS = 256

local function dropExpiredAdverts(account)
  local adverts = account.queue.adverts
  for index = #adverts, 1, -1 do
    local leftMs = adverts[index][UNTIL] - now
    -- Too much is left if the server's clock has been set back.
    if leftMs <= 0 or leftMs > ADVERT_MS then table.remove(adverts, index) end
  end
  if #adverts == 0 then account.queue = nil end
end

-- Whether a waiter has a place in this account's queue. A starving one keeps a place at each limit that it needs.
local function isQueuedAt(account, turn)
  return account.limit == turn.limit or (turn.starvingSince > 0 and account.limit.reach <= turn.limit.reach)
end

-- Gives the advert of this process, and its index.
local function ownAdvert(account)
  for index, advert in ipairs(account.queue.adverts) do
    if advert[PROCESS] == thisProcess then return advert, index end
  end
end

local function clockOf(queue, rank)
  queue.clocks[rank] = queue.clocks[rank] or { now = 0, finishes = {}, count = 0 }
  return queue.clocks[rank]
end

-- Gives the virtual time at which a turn starts, and whether it is a newcomer's. An idle key saves nothing up.
local function startOf(account, turn)
  local clock, own = clockOf(account.queue, turn.rank), ownAdvert(account)
  local finish = clock.finishes[turn.key]
  local hasBacklog = not turn.isNew and account.limit == turn.limit and own and own[RANK] == turn.rank
  if finish and (hasBacklog or finish > clock.now) then return finish, false end
  -- A key that has been forgotten carries on from where its process has got to.
  if hasBacklog then return math.max(own[PROGRESS], clock.now), false end
  return clock.now, true
end

-- A lower tag goes first. Starving waiters have tags below 0, in one order for all accounts, so that no two wait for each other.
local function tagOf(account, turn)
  if turn.starvingSince == 0 then return (startOf(account, turn)) end
  return turn.starvingSince + thisProcess % 256 / 256 - 1e13
end

-- Gives how many of another process's waiters go before a call. A call with no turn has only just arrived.
local function callsAhead(advert, isEarlier, rank, turn, tag)
  if advert[RANK] > rank then return 0 end
  if advert[RANK] < rank or not turn then return advert[WAITING] end
  local isSameKey = advert[KEY] == turn.key and advert[TAG] >= 0 and tag >= 0
  if isSameKey or advert[TAG] == tag then return isEarlier and 1 or 0 end
  -- Each of that process's flows has one turn in a turn's length.
  local calls = ceil((tag - advert[TAG]) / advert[LENGTH] * advert[FLOWS])
  return math.max(math.min(calls, advert[WAITING]), 0)
end

-- Gives what the waiters ahead of a call need of a meter. The call may take only what is left beyond that.
-- An inspection has no rank, and counts one waiter of each process.
local function neededAhead(account, column, rank, turn)
  local tag, isQueued = turn and tagOf(account, turn), turn and isQueuedAt(account, turn)
  local need, isEarlier = 0, true
  for _, advert in ipairs(account.queue.adverts) do
    if advert[PROCESS] ~= thisProcess then
      local calls = rank and callsAhead(advert, isEarlier, rank, turn, tag) or 1
      need = need + calls * (advert[BEFORE_NEEDS + column] or 0)
    elseif isQueued then
      isEarlier = false
    end
  end
  -- Nor may it pass a waiter of its own queue that this batch has refused.
  local refused = isQueued and account.refusedNeeds
  return refused and math.max(need, refused[column] or 0) or need
end

local function describeTurn(advert, turn, tag, waiting)
  if advert[RANK] ~= turn.rank then advert[PROGRESS] = 0 end
  advert[PROCESS], advert[UNTIL], advert[RANK], advert[KEY] = thisProcess, now + ADVERT_MS, turn.rank, turn.key
  advert[TAG], advert[LENGTH], advert[WAITING], advert[FLOWS] = tag, turn.length, waiting, turn.flows
end

-- Virtual time moves up to the earliest turn that anyone is waiting for.
local function advanceClock(queue, rank)
  local earliest
  for _, advert in ipairs(queue.adverts) do
    if advert[RANK] == rank and (not earliest or advert[TAG] < earliest) then earliest = advert[TAG] end
  end
  local clock = clockOf(queue, rank)
  if earliest and earliest > clock.now then clock.now = earliest end
end

-- Tells other processes of a waiter that has been refused. `needs` is by column, and adds to those advertised before.
local function advertise(account, turn, needs)
  account.queue = account.queue or { adverts = {}, clocks = {} }
  local own, finishes = ownAdvert(account), clockOf(account.queue, turn.rank).finishes
  -- From now on the key has a backlog, and so must not keep a finish from before it was idle.
  if finishes[turn.key] then finishes[turn.key] = startOf(account, turn) end
  local advert = own or {}
  describeTurn(advert, turn, tagOf(account, turn), turn.starvingSince > 0 and 1 or turn.waiting)
  for column = 1, #account do advert[BEFORE_NEEDS + column] = needs[column] or advert[BEFORE_NEEDS + column] or 0 end
  if not own then table.insert(account.queue.adverts, advert) end
  advanceClock(account.queue, turn.rank)
end

local function withdrawAdvert(account)
  local advert, index = ownAdvert(account)
  if advert then table.remove(account.queue.adverts, index) end
  if #account.queue.adverts == 0 then account.queue = nil end
end

-- Advertises a waiter that does not fit. By account, `shortages` has its needs by column: `all` of them, those
-- that are `short`, and those with the needs of the calls ahead added.
local function noteRefusal(turn, shortages)
  local narrowestShort = math.huge
  for account, shortage in pairs(shortages) do
    if next(shortage.short) then narrowestShort = math.min(narrowestShort, account.limit.reach) end
  end
  for account, shortage in pairs(shortages) do
    if isQueuedAt(account, turn) and not account.refusedNeeds then
      -- A waiter that is short of a less widely shared limit moves to that one's queue, and must not hold up this one.
      local stays = account.limit.reach <= narrowestShort and (turn.starvingSince > 0 or next(shortage.short))
      if stays then
        advertise(account, turn, turn.starvingSince > 0 and shortage.all or shortage.short)
        account.refusedNeeds = shortage.shortWithAhead
      elseif account.queue then
        withdrawAdvert(account)
      end
    end
  end
end

local function forgetKeys(clock)
  local finishes, keys = clock.finishes, {}
  for key in pairs(finishes) do keys[#keys + 1] = key end
  table.sort(keys, function(a, b) return finishes[a] > finishes[b] end)
  for index = MAX_KEYS / 2 + 1, #keys do finishes[keys[index]] = nil end
  clock.count = MAX_KEYS / 2
end

-- Counts the turn of a waiter that has been admitted. The advert of its process goes to the back, or ends with its queue.
local function takeTurn(account, turn)
  local queue = account.queue
  local clock = clockOf(queue, turn.rank)
  local start, isNewcomer = startOf(account, turn)
  if isNewcomer then
    -- As in core's FairQueue.advance, time has to pass even if only newcomers are served.
    local flows = 1
    for _, advert in ipairs(queue.adverts) do flows = flows + (advert[RANK] == turn.rank and advert[FLOWS] or 0) end
    clock.now = clock.now + turn.length / flows
  end
  if not clock.finishes[turn.key] then
    if clock.count >= MAX_KEYS then forgetKeys(clock) end
    clock.count = clock.count + 1
  end
  clock.finishes[turn.key] = start + turn.length

  local advert, index = ownAdvert(account)
  if not advert or not isQueuedAt(account, turn) then return end
  if turn.waiting == 1 or account.limit ~= turn.limit then return withdrawAdvert(account) end
  -- The process's next waiter is not known yet. On average it comes this much later.
  describeTurn(advert, turn, start + turn.length / turn.flows, turn.waiting - 1)
  advert[PROGRESS] = math.max(advert[PROGRESS], clock.now) + turn.length / turn.flows
  table.insert(queue.adverts, table.remove(queue.adverts, index))
  advanceClock(queue, turn.rank)
end

-- Gives the virtual time, and the finish of the key's latest turn. It gives nothing if the key has had none.
local function shareOf(account, turn)
  local clock = account.queue and account.queue.clocks[turn.rank]
  local finish = clock and clock.finishes[turn.key]
  if finish then return clock.now, finish end
end

return {
  dropExpiredAdverts = dropExpiredAdverts,
  isQueuedAt = isQueuedAt,
  neededAhead = neededAhead,
  noteRefusal = noteRefusal,
  withdrawAdvert = withdrawAdvert,
  takeTurn = takeTurn,
  shareOf = shareOf,
}
