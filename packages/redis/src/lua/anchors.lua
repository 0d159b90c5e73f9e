-- This is the second copy of core's meters/anchors.ts, which gives the rule. It uses `startPeriod` from windows.lua.
-- An account's `anchored` has its anchor, and the start and finish of the period that it was last in.

-- Sets the account's period, under a limit whose anchor depends on the caller.
local function follow(account, limit)
  local own = account.anchored
  if own and own.anchor ~= limit.anchor then
    if now < own.finish and limit.anchor < own.anchor then
      account.period = own
      return
    end
    if now >= own.finish or (limit.anchor > own.start and limit.anchor <= now) then startPeriod(account, limit) end
    account.updatedAt = math.max(account.updatedAt, now)
  end
  account.anchored = limit.anchor > NO_ANCHOR and { anchor = limit.anchor, start = limit.start, finish = limit.finish } or nil
end

return { follow = follow }
