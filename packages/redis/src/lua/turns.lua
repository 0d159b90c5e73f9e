-- Processes that wait for an account take turns, so that none starves. A turn is stored as a list, with these fields.
local TURN_PROCESS, TURN_UNTIL = 1, 2
-- Its needs follow those, one for each column.
local BEFORE_NEEDS = TURN_UNTIL

-- A waiting process keeps its turn for this long without asking again.
local TURN_MS = 250

-- Gives what the processes that have waited longer need of a meter. This one may take only what is left beyond that.
local function neededAhead(account, column)
  local need = 0
  for _, turn in ipairs(account.turns) do
    if turn[TURN_UNTIL] > now then
      if turn[TURN_PROCESS] == thisProcess then break end
      need = need + (turn[BEFORE_NEEDS + column] or 0)
    end
  end
  return need
end

-- Takes or keeps a turn with these needs, by column. With no needs, it gives the turn up.
local function setTurn(account, needs)
  local turns, own = {}, nil
  if needs then
    own = { [TURN_PROCESS] = thisProcess, [TURN_UNTIL] = now + TURN_MS }
    for column = 1, #account do own[BEFORE_NEEDS + column] = needs[column] or 0 end
  end
  for _, turn in ipairs(account.turns or {}) do
    if turn[TURN_UNTIL] > now and turn[TURN_PROCESS] == thisProcess then
      turns[#turns + 1], own = own, nil
    elseif turn[TURN_UNTIL] > now then
      turns[#turns + 1] = turn
    end
  end
  turns[#turns + 1] = own
  account.turns = #turns > 0 and turns or nil
end
