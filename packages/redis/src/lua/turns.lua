-- Priority and fair shares across processes. The README in core's queue folder derives the order.
--
-- An account has a `queue` only while some process is waiting for it:
--
--   queue.adverts   one for each such process, which describes its best waiter. Among equals, the first goes first.
--   queue.clocks    by rank: the virtual time `now`, the `finishes` of keys' latest turns, and their `count`
--
-- A `turn` describes the waiter that is being tried. It has the fields of core's Turn, and `rank`.

-- An advert is stored as a list, with these fields. Its needs follow them, one for each column.
local PROCESS, UNTIL, RANK, KEY, TAG, LENGTH, WAITING, FLOWS = 1, 2, 3, 4, 5, 6, 7, 8
local BEFORE_NEEDS = FLOWS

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

-- Gives the advert of this process and its place, if the turn is one in this account's queue.
local function ownAdvert(account, turn)
  if account.limit ~= turn.limit then return nil end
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
  local clock, own = clockOf(account.queue, turn.rank), ownAdvert(account, turn)
  local finish = clock.finishes[turn.key]
  if not finish then return clock.now, true end
  local hasBacklog = not turn.isNew and own and own[RANK] == turn.rank
  if hasBacklog or finish > clock.now then return finish, false end
  clock.finishes[turn.key] = clock.now
  return clock.now, true
end

-- Gives how many of another process's waiters go before a call. A call with no turn has only just arrived.
local function callsAhead(advert, isEarlier, rank, turn, start)
  if advert[RANK] > rank then return 0 end
  if advert[RANK] < rank or not turn then return advert[WAITING] end
  if advert[KEY] == turn.key or advert[TAG] == start then return isEarlier and 1 or 0 end
  -- Each of that process's flows has one turn in a turn's length.
  local calls = ceil((start - advert[TAG]) / advert[LENGTH] * advert[FLOWS])
  return math.max(math.min(calls, advert[WAITING]), 0)
end

-- Gives what the waiters ahead of a call need of a meter. The call may take only what is left beyond that.
-- An inspection has no rank, and counts one waiter of each process.
local function neededAhead(account, column, rank, turn)
  local start, own = turn and startOf(account, turn), turn and ownAdvert(account, turn)
  local need, isEarlier = 0, true
  for _, advert in ipairs(account.queue.adverts) do
    if advert == own then
      isEarlier = false
    elseif advert[PROCESS] ~= thisProcess then
      local calls = rank and callsAhead(advert, isEarlier, rank, turn, start) or 1
      need = need + calls * (advert[BEFORE_NEEDS + column] or 0)
    end
  end
  -- Nor may it pass a waiter of its own queue that this batch has refused.
  local refused = turn and account.limit == turn.limit and account.refusedNeeds
  return refused and math.max(need, refused[column] or 0) or need
end

local function describeTurn(advert, account, turn, waiting)
  advert[TAG] = startOf(account, turn)
  advert[PROCESS], advert[UNTIL], advert[RANK], advert[KEY] = thisProcess, now + ADVERT_MS, turn.rank, turn.key
  advert[LENGTH], advert[WAITING], advert[FLOWS] = turn.length, waiting, turn.flows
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

-- Tells other processes of a waiter that has been refused. `needs` has the columns that it was short of.
local function advertise(account, turn, needs)
  account.queue = account.queue or { adverts = {}, clocks = {} }
  local own = ownAdvert(account, turn)
  local advert = own or {}
  describeTurn(advert, account, turn, turn.waiting)
  for column = 1, #account do advert[BEFORE_NEEDS + column] = needs[column] or advert[BEFORE_NEEDS + column] or 0 end
  if not own then table.insert(account.queue.adverts, advert) end
  advanceClock(account.queue, turn.rank)
end

local function withdrawAdvert(account, turn)
  local advert, index = ownAdvert(account, turn)
  if advert then table.remove(account.queue.adverts, index) end
  if #account.queue.adverts == 0 then account.queue = nil end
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
    -- Time has to pass even if only newcomers are served, or a stream of new keys would starve the rest.
    local flows = 1
    for _, advert in ipairs(queue.adverts) do flows = flows + (advert[RANK] == turn.rank and advert[FLOWS] or 0) end
    clock.now = clock.now + turn.length / flows
  end
  if not clock.finishes[turn.key] then
    if clock.count >= MAX_KEYS then forgetKeys(clock) end
    clock.count = clock.count + 1
  end
  clock.finishes[turn.key] = start + turn.length

  local advert, index = ownAdvert(account, turn)
  if not advert then return end
  if turn.waiting == 1 then return withdrawAdvert(account, turn) end
  describeTurn(advert, account, turn, turn.waiting - 1)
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
  neededAhead = neededAhead,
  advertise = advertise,
  withdrawAdvert = withdrawAdvert,
  takeTurn = takeTurn,
  shareOf = shareOf,
}
