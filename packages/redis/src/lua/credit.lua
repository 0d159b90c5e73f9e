-- This is the second copy of core's meters/credit.ts, which explains the fields. grants.lua follows it, in one chunk.

local MAX_SPENT_GRANTS = 4
local min, max = math.min, math.max

local function mergeSpent(credit)
  local grants, spent, last = credit.grants, 0, nil
  for index = #grants, 1, -1 do
    local grant = grants[index]
    if grant.left == 0 and last then
      last.id, last.drawn, last.drawnBefore = nil, last.drawn + grant.drawn, last.drawnBefore + grant.drawnBefore
      table.remove(grants, index)
    elseif grant.left == 0 then
      spent = spent + 1
      if spent == MAX_SPENT_GRANTS then last = grant end
    end
  end
end

local function pay(credit, debt, allowance)
  local covered = min(max(allowance - credit.covered, 0), debt)
  credit.covered = credit.covered + covered
  local rest, hasSpentOne = debt - covered, false
  for _, grant in ipairs(credit.grants) do
    if rest == 0 then break end
    local part = min(grant.left, rest)
    grant.left, grant.drawn, credit.drawn, rest = grant.left - part, grant.drawn + part, credit.drawn + part, rest - part
    hasSpentOne = hasSpentOne or (part > 0 and grant.left == 0)
  end
  if hasSpentOne then mergeSpent(credit) end
end

local function refill(grants, paid, amount)
  local rest = amount
  for index = #grants, 1, -1 do
    local grant = grants[index]
    local part = min(grant[paid], rest)
    grant[paid], grant.left, rest = grant[paid] - part, grant.left + part, rest - part
  end
  return amount - rest
end

local function giveBack(credit, refund, allowance)
  local rest = refund - refill(credit.grants, 'drawn', refund)
  credit.drawn = credit.drawn - (refund - rest)
  local lost = credit.covered >= allowance and min(rest, credit.drawn) or max(rest - credit.covered, 0)
  credit.drawn, credit.granted, credit.covered = credit.drawn - lost, credit.granted - lost, credit.covered - (rest - lost)
end

local function reconcile(credit, used, allowance)
  local debt = used - credit.covered - credit.drawn
  if debt > 0 then pay(credit, debt, allowance) elseif debt < 0 then giveBack(credit, -debt, allowance) end
end

local function refundLate(credit, refund)
  local unpaid = min(credit.debtBefore, refund)
  credit.debtBefore = credit.debtBefore - unpaid
  credit.granted = credit.granted + refill(credit.grants, 'drawnBefore', refund - unpaid)
end

local function addGrant(credit, label, amount)
  local grants, ends = credit.grants, label['until']
  local before = #grants
  while before > 0 and (grants[before]['until'] or math.huge) > (ends or math.huge) do before = before - 1 end
  local grant = { id = label.id, ['until'] = ends, isTopUp = label.isTopUp, left = amount, drawn = 0, drawnBefore = 0 }
  table.insert(grants, before + 1, grant)
  credit.granted = credit.granted + amount
end

local function removeGrants(credit, isRemoved)
  local kept, left = {}, 0
  for _, grant in ipairs(credit.grants) do
    if isRemoved(grant) then left = left + grant.left else kept[#kept + 1] = grant end
  end
  credit.grants, credit.granted = kept, credit.granted - left
  return left
end

local function hasEnded(grant)
  return (grant['until'] or math.huge) <= now and not grant.isTopUp
end

local function hasAnyEnded(credit)
  for _, grant in ipairs(credit.grants) do
    if not grant.isTopUp then return hasEnded(grant) end
  end
end

local function endPeriod(credit, used)
  credit.debtBefore = max(used - credit.covered - credit.drawn, 0)
  removeGrants(credit, function(grant) return grant.isTopUp or grant.left + grant.drawn == 0 end)
  credit.covered, credit.drawn, credit.granted = 0, 0, 0
  for _, grant in ipairs(credit.grants) do
    grant.drawn, grant.drawnBefore, credit.granted = 0, grant.drawn, credit.granted + grant.left
  end
end
