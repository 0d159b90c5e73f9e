import { NEARLY_SPENT, TOLERANCE, UNITS } from '@tokenweir/core/internal';

/** What the script does with a claim. */
export const Action = { reserve: 0, inspect: 1, apply: 2, adjust: 3 } as const;
export type Action = (typeof Action)[keyof typeof Action];

export const KIND_CODES = { bucket: 0, sliding: 1, calendar: 2 } as const;

/** A claim is `action, claims that go together, key, limit, draws, opens, isAwaited`, and then its draws. */
const CLAIM_CELLS = 7;
/** A draw is `unit, size, need, rate, charge, hold, charged, chargedAt, mark`. */
const DRAW_CELLS = 9;
/** The script keeps this many replies for batches that may be sent again, so no more may be unanswered. */
export const MAX_UNANSWERED = 32;

/** How long the holds of a silent process are kept apart, in case it comes back and settles them. */
const DORMANT_MS = 3_600_000;
/** How long a waiting process keeps its turn without asking again. */
const TURN_MS = 250;

/**
 * The meter arithmetic of core's `Table` and windows, once more, for the server. One test suite covers both.
 *
 * KEYS: this process's receipts, the set of live processes, then the accounts.
 * ARGV: process, batch number, last number answered, lease in ms, 'renew' or not, the time or '', limits as JSON, claims.
 *
 * An account, in format 1, is little-endian doubles and then an optional MessagePack map:
 *
 *     cells, updatedAt, kind, units, (used, held, rate, outflow or alerted) per unit, (process, open, held per unit) ...
 *     { log = { time, amount per unit, ... }, turns = { { process, until, need per unit }, ... } }
 *
 * `units` is a bit set, in the order of core's UNITS. Holds are kept per process, so that a crash forfeits only its own.
 * An entry with nothing open is free for any process to take.
 */
export const SCRIPT: string = `
local RESERVE, INSPECT, ADJUST = ${Action.reserve}, ${Action.inspect}, ${Action.adjust}
local BUCKET, SLIDING, CALENDAR = ${KIND_CODES.bucket}, ${KIND_CODES.sliding}, ${KIND_CODES.calendar}
local UNITS, MONEY, SLOTS, TOLERANCE = ${UNITS.length}, ${UNITS.indexOf('usd')}, ${UNITS.indexOf('concurrency')}, ${TOLERANCE}
local CLAIM_CELLS, DRAW_CELLS = ${CLAIM_CELLS}, ${DRAW_CELLS}
local call, decode, encode, unpack, ceil, floor = redis.call, struct.unpack, struct.pack, unpack, math.ceil, math.floor

-- Batches apply once and in order, however often and however late they are sent.
local sequence, acknowledged = tonumber(ARGV[2]), tonumber(ARGV[3])
local receiptField = string.char(65 + sequence % ${MAX_UNANSWERED})
local receipt = call('HMGET', KEYS[1], 'last', receiptField)
local last = math.max(tonumber(receipt[1]) or 0, acknowledged)
if sequence <= last then return receipt[2] and cmsgpack.unpack(receipt[2]) or {} end
if sequence > last + 1 then return redis.error_reply('TOKENWEIR_GAP an earlier batch has not arrived') end

local me, now, limits = tonumber(ARGV[1]), tonumber(ARGV[6]), cjson.decode(ARGV[7])
local inputCells = #ARGV[8] / 8
local input = { decode('<' .. string.rep('d', inputCells), ARGV[8]) }
if not now then
  local time = call('TIME')
  now = time[1] * 1000 + floor(time[2] / 1000)
end

local function memo(make)
  return setmetatable({}, { __index = function(known, key) known[key] = make(key) return known[key] end })
end
local aliveUntil = {}
local doubles = memo(function(count) return '<' .. string.rep('d', count) end)
-- For a set of units: each one's place among them, counting from 1, and how many there are.
local places = memo(function(units)
  local place = { count = 0 }
  for unit = 0, UNITS - 1 do
    if bit.band(units, 2 ^ unit) ~= 0 then place.count = place.count + 1 place[unit] = place.count end
  end
  return place
end)

for _, limit in ipairs(limits) do
  local bounds = limit.bounds
  if bounds then
    local index = now < bounds[2] and 1 or now < bounds[3] and 2 or 3
    limit.start, limit.finish = bounds[index], bounds[index + 1]
  end
end

-- The meter in place p has its cells at 4p+1 (used), 4p+2 (held), 4p+3 (rate) and 4p+4 (outflow or alerted).

-- Follows a change of limit, keeping what was used.
local function reshape(old, limit)
  local units = bit.bor(old[4], limit.units)
  local from, to = places[old[4]], places[units]
  local new, isSameKind = { 0, old[2], limit.kind, units }, old[3] == limit.kind
  local function copy(target, source, base, stride, offset)
    for unit = 0, UNITS - 1 do
      if to[unit] then target[#target + 1] = from[unit] and source[base + from[unit] * stride + offset] or 0 end
    end
  end
  for unit = 0, UNITS - 1 do
    for cell = 1, to[unit] and 4 or 0 do
      new[#new + 1] = from[unit] and (cell < 4 or isSameKind) and old[from[unit] * 4 + cell] or 0
    end
  end
  for entry = 5 + from.count * 4, old[1], 2 + from.count do
    new[#new + 1] = old[entry] new[#new + 1] = old[entry + 1]
    copy(new, old, entry + 1, 1, 0)
  end
  new[1] = #new
  local log = {}
  if limit.kind == SLIDING and not isSameKind then
    log[1] = old[2]
    copy(log, old, 0, 4, 1)
  elseif limit.kind == SLIDING then
    for entry = 1, #old.log, 1 + from.count do log[#log + 1] = old.log[entry] copy(log, old.log, entry, 1, 0) end
  end
  return new, log
end

local function advanceLog(account, count, periodMs)
  local log, entry = account.log, 1
  while entry <= #log and log[entry] + periodMs <= now do
    for place = 1, count do
      account[place * 4 + 1] = entry + count == #log and 0 or account[place * 4 + 1] - log[entry + place]
    end
    entry = entry + 1 + count
  end
  if entry > 1 then account.log = { unpack(log, entry) } end
end

local function removeEntry(account, entry, count)
  local size = 2 + count
  for cell = entry, account[1] - size do account[cell] = account[cell + size] end
  account[1] = account[1] - size
end

-- Sums the holds. A silent process's slots and token rates are free. What it held of a calendar limit counts as spent,
-- and other money stays held for one period, by when it would have drained if it was spent.
local function sumHolds(account, limit, count, place)
  local entry = 5 + count * 4
  while entry <= account[1] do
    local process = account[entry]
    local isFree, silentMs = account[entry + 1] <= 0, -1
    if process ~= me and not isFree then
      aliveUntil[process] = aliveUntil[process] or tonumber(call('ZSCORE', KEYS[2], string.format('%d', process))) or 0
      silentMs = now - aliveUntil[process]
    end
    local isGone = silentMs > ${DORMANT_MS}
    if isFree then
      if not account.own then account.own = entry end
    elseif silentMs < 0 then
      if process == me then account.own = entry else account.isOpen = true end
      for p = 1, count do account[p * 4 + 2] = account[p * 4 + 2] + account[entry + 1 + p] end
    elseif limit.kind ~= CALENDAR and place[MONEY] and silentMs < limit.ms then
      local money = place[MONEY]
      account[money * 4 + 2], account.isOpen, isGone = account[money * 4 + 2] + account[entry + 1 + money], true, false
    elseif limit.kind == CALENDAR and account.isNewPeriod then
      isGone = true
    elseif limit.kind == CALENDAR then
      account.isOpen = account.isOpen or not isGone
      account.lent = account.lent or {}
      for p = 1, count do
        local amount = p == place[SLOTS] and 0 or account[entry + 1 + p]
        account[p * 4 + 1] = account[p * 4 + 1] + amount
        if not isGone then account.lent[p] = (account.lent[p] or 0) + amount end
      end
    end
    if isGone then removeEntry(account, entry, count) else entry = entry + 2 + count end
  end
end

local stored = #KEYS > 2 and call('MGET', unpack(KEYS, 3)) or {}
local accounts = {}

-- The account under that key, brought up to date.
local function load(key, limit)
  local bytes, account, extra = stored[key], nil, nil
  if bytes then
    local cells = decode('<d', bytes)
    account = { own = false, decode(doubles[cells], bytes) }
    if #bytes > cells * 8 then extra = cmsgpack.unpack(string.sub(bytes, cells * 8 + 1)) end
  else
    account = { 4 + places[limit.units].count * 4, now, limit.kind, limit.units }
    for cell = 5, account[1] do account[cell] = 0 end
  end
  if account[3] == SLIDING then account.log = extra and extra.log or {} end
  if account[3] ~= limit.kind or (account[4] ~= limit.units and bit.bor(account[4], limit.units) ~= account[4]) then
    local new, log = reshape(account, limit)
    account, new.log = new, limit.kind == SLIDING and log or nil
  elseif extra then
    account.turns = extra.turns
  end

  local place, kind, elapsed = places[account[4]], limit.kind, now - account[2]
  local count = place.count
  if elapsed < 0 then elapsed = 0 end
  if kind == CALENDAR then account.isNewPeriod = account[2] < limit.start end
  for meter = 4, count * 4, 4 do
    account[meter + 2] = 0
    if kind == BUCKET then
      local used, drained = account[meter + 1], elapsed * account[meter + 3]
      if drained > used then drained = used end
      account[meter + 1], account[meter + 4] = used - drained, account[meter + 4] + drained
    elseif account.isNewPeriod then
      account[meter + 1], account[meter + 4] = 0, 0
    end
  end
  if kind == SLIDING then advanceLog(account, count, limit.ms) end
  account[2] = account[2] + elapsed
  local entry = 5 + count * 4
  if account[1] == entry + 1 + count and (account[entry] == me or account[entry + 1] == 0) then
    -- The usual case, which is worth its short cut: no other process has anything open.
    account.own = entry
    for p = 1, count do account[p * 4 + 2] = account[entry + 1 + p] end
  elseif account[1] >= entry then
    sumHolds(account, limit, count, place)
  end
  accounts[key] = account
  return account
end

-- For a sliding window or a calendar period. A bucket's is excess / rate.
local function msToDrain(account, limit, place, excess)
  if limit.kind == CALENDAR then return limit.finish - account[2] end
  local log = account.log
  for entry = 1, #log, 1 + places[account[4]].count do
    excess = excess - log[entry + place]
    if excess <= 0 then return log[entry] + limit.ms - account[2] end
  end
  return limit.ms
end

-- Whole milliseconds until what is used is down to the level, or -1 for never.
local function msUntil(account, limit, place, level, rate)
  local excess = account[place * 4 + 1] - level
  if excess <= TOLERANCE then return 0 end
  if level < 0 or rate == 0 then return -1 end
  local ms = ceil((limit.kind == BUCKET and excess / rate or msToDrain(account, limit, place, excess)) - TOLERANCE)
  return ms > 1 and ms or 1
end

local function logCharge(account, limit, place, amount)
  local log, at, count = account.log, account[2], places[account[4]].count
  local entry = #log - count
  if entry < 1 or floor(log[entry] * 120 / limit.ms) ~= floor(at * 120 / limit.ms) then
    entry = #log + 1
    for cell = entry, entry + count do log[cell] = 0 end
  end
  log[entry], log[entry + place] = at, log[entry + place] + amount
end

-- How much of the amount is still on the meter. A credit has no chargedAt.
local function takeBack(account, limit, place, amount, charged, chargedAt, mark)
  local meter = place * 4
  if limit.kind == BUCKET then
    if not chargedAt then return amount end
    local undrained = charged - (account[2] - chargedAt) * account[meter + 3]
    return undrained >= amount and amount or math.min(amount, math.max(undrained, mark - account[meter + 4], 0))
  elseif limit.kind == CALENDAR then
    return (not chargedAt or chargedAt >= limit.start) and amount or 0
  elseif chargedAt and chargedAt + limit.ms <= account[2] then
    return 0
  end
  local log, taken = account.log, 0
  for entry = 1, #log, 1 + places[account[4]].count do
    if not chargedAt or log[entry] >= chargedAt then
      local part = math.min(amount - taken, log[entry + place])
      log[entry + place], taken = log[entry + place] - part, taken + part
    end
  end
  return taken
end

local crossings, readings, length, changed = {}, {}, 0, {}

local function alert(account, limit, meter, size, leastShare, position)
  local share, from, to = math.max(account[meter + 1] / size, leastShare), 0, 0
  for index, threshold in ipairs(limit.alertAt) do
    if threshold <= account[meter + 4] then from = index end
    if threshold <= share then to = index end
  end
  if to <= from then return false end
  account[meter + 4] = limit.alertAt[to]
  crossings[#crossings + 1] = { position, account[meter + 1], from, to }
  return true
end

-- What processes that have waited longer need of a meter. Others may only take what is left beyond that.
local function neededAhead(account, place)
  local need = 0
  for _, turn in ipairs(account.turns) do
    if turn[1] == me and turn[2] > now then break end
    if turn[2] > now then need = need + (turn[2 + place] or 0) end
  end
  return need
end

-- Keeps this process's turn with these needs, or with none gives it up.
local function setTurn(account, needs)
  local turns, own = {}, needs and { me, now + ${TURN_MS}, unpack(needs) }
  for _, turn in ipairs(account.turns or turns) do
    if turn[2] > now and turn[1] == me then turns[#turns + 1], own = own, nil
    elseif turn[2] > now then turns[#turns + 1] = turn end
  end
  turns[#turns + 1] = own
  account.turns = #turns > 0 and turns or nil
end

local function fits(position, claims)
  for _ = 1, claims do
    local key, draws = input[position + 2], input[position + 4]
    local account = accounts[key] or load(key, limits[input[position + 3]])
    local place = places[account[4]]
    position = position + CLAIM_CELLS
    for _ = 1, draws do
      local unit, size, need = input[position], input[position + 1], input[position + 2]
      local meter = place[unit] * 4
      if account.turns then need = need + neededAhead(account, place[unit]) end
      if account[meter + 1] + account[meter + 2] + need > size + TOLERANCE then return false end
      position = position + DRAW_CELLS
    end
  end
  return true
end

-- Adds the claim's readings, and returns the position after it.
local function inspect(position, isRefused)
  local key, limit, draws, isAwaited = input[position + 2], limits[input[position + 3]], input[position + 4], input[position + 6]
  local account = accounts[key] or load(key, limit)
  local placeOf, needs, isShort = places[account[4]], {}, false
  for p = 1, placeOf.count do needs[p] = 0 end
  position = position + CLAIM_CELLS
  for _ = 1, draws do
    local unit, size, need, rate = unpack(input, position, position + 3)
    local place = placeOf[unit]
    local used, held = account[place * 4 + 1], account[place * 4 + 2]
    local wait = msUntil(account, limit, place, size - need - held - (account.turns and neededAhead(account, place) or 0), rate)
    local leastWait = msUntil(account, limit, place, size - need, rate)
    readings[length + 1], readings[length + 2] = ceil(used + held - TOLERANCE), msUntil(account, limit, place, 0, rate)
    readings[length + 3], readings[length + 4], length = wait, leastWait, length + 4
    needs[place], isShort = math.max(need, 0), isShort or wait ~= 0
    if isRefused and used > 0 and account[place * 4 + 3] ~= rate then account[place * 4 + 3], changed[key] = rate, limit end
    local isUsedUp = isRefused and limit.alertAt and leastWait ~= 0 and used >= ${NEARLY_SPENT} * size and size > 0
    if isUsedUp and alert(account, limit, place * 4, size, 1, position) then changed[key] = limit end
    position = position + DRAW_CELLS
  end
  if isRefused and isShort and isAwaited == 1 then
    setTurn(account, needs)
    changed[key] = limit
  end
  return position
end

-- Applies the claim, and returns the position after it.
local function apply(position)
  local action, key, limit, opens = input[position], input[position + 2], limits[input[position + 3]], input[position + 5]
  local account = accounts[key] or load(key, limit)
  local placeOf, own, kind = places[account[4]], account.own, limit.kind
  changed[key] = limit
  if not own and opens > 0 then
    own = account[1] + 1
    account.own, account[1], account[own] = own, own + 1 + placeOf.count, me
    for cell = own + 1, account[1] do account[cell] = 0 end
  end
  if own then account[own], account[own + 1] = me, account[own + 1] + opens end
  local isClosed = own and account[own + 1] <= 0
  if isClosed then account[own + 1] = 0 end
  if account.turns and action == RESERVE and input[position + 6] == 1 then setTurn(account, nil) end

  local draws, isReserving = input[position + 4], action == RESERVE
  position = position + CLAIM_CELLS
  for _ = 1, draws do
    local place, rate, charge, hold = placeOf[input[position]], input[position + 3], input[position + 4], input[position + 5]
    local meter = place * 4
    local used = account[meter + 1]
    if (opens >= 0 and rate > 0) or account[meter + 3] == 0 then account[meter + 3] = rate end
    if own then
      local held = account[own + 1 + place]
      if isClosed or hold < -held then hold = -held end
      account[own + 1 + place], account[meter + 2] = held + hold, account[meter + 2] + hold
    end
    if charge > 0 then
      account[meter + 1] = used + charge
      if kind == SLIDING then logCharge(account, limit, place, charge) end
      if limit.alertAt then alert(account, limit, meter, input[position + 1], 0, position) end
    elseif charge < 0 then
      local most, chargedAt = -charge < used and -charge or used, action ~= ADJUST and input[position + 7]
      local refund = takeBack(account, limit, place, most, input[position + 6], chargedAt, input[position + 8])
      account[meter + 1] = used - refund
      if kind == BUCKET then account[meter + 4] = account[meter + 4] + refund
      elseif refund == used and action == ADJUST then account[meter + 4] = 0 end
    end
    if isReserving then
      used = account[meter + 1]
      readings[length + 1], readings[length + 2] = ceil(used + account[meter + 2] - TOLERANCE), msUntil(account, limit, place, 0, rate)
      readings[length + 3], length = account[meter + 4] + used, length + 3
    end
    position = position + DRAW_CELLS
  end
  return position
end

local position = 1
while position <= inputCells do
  local action, claims = input[position], input[position + 1]
  local isTaken = action > INSPECT or (action == RESERVE and fits(position, claims))
  if action <= INSPECT then length = length + 1 readings[length] = isTaken and 1 or 0 end
  for _ = 1, claims do position = isTaken and apply(position) or inspect(position, action == RESERVE) end
end

-- In seconds, by tens and with some to spare.
local lifetimes = memo(function(tens) return string.format('%d', tens * 10 + 10) end)
for key, limit in pairs(changed) do
  local account = accounts[key]
  local count, own, lent, lifeMs = places[account[4]].count, account.own, account.lent, 0
  for place = 1, count do
    local used = account[place * 4 + 1]
    local isEmpty = used <= TOLERANCE and not (limit.kind == CALENDAR and account[place * 4 + 4] > 0)
    local ms = isEmpty and 0 or limit.kind == BUCKET and used / account[place * 4 + 3] or msToDrain(account, limit, place, used)
    if ms > lifeMs then lifeMs = ms end
    if lent then account[place * 4 + 1] = used - (lent[place] or 0) end
  end
  -- A reservation may stay open for long without a write, and a calendar's holds may yet turn into spend.
  if account.isOpen or (own and account[own + 1] > 0) then lifeMs = lifeMs + 86400000 + (limit.finish or now + limit.ms) - now end
  if lifeMs == 0 and not account.turns then
    call('DEL', KEYS[key + 2])
  else
    local bytes = encode(doubles[account[1]], unpack(account, 1, account[1]))
    if account.log or account.turns then bytes = bytes .. cmsgpack.pack({ log = account.log, turns = account.turns }) end
    call('SETEX', KEYS[key + 2], lifetimes[lifeMs < 1e14 and ceil(lifeMs / 10000) or 1e10], bytes)
  end
end

local reply = { now, readings, crossings }
call('HSET', KEYS[1], 'last', ARGV[2], receiptField, cmsgpack.pack(reply))
if ARGV[5] == 'renew' or not receipt[1] then
  call('ZADD', KEYS[2], now + ARGV[4], ARGV[1])
  call('ZREMRANGEBYSCORE', KEYS[2], 0, now - ${DORMANT_MS})
  call('EXPIRE', KEYS[2], 604800)
  call('EXPIRE', KEYS[1], 604800)
end
return reply
`;
