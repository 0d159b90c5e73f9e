-- The limits of a batch, by their numbers.
-- A limit has `kind`, `ms`, `units`, `reach`, `isBudget` and `mustNotBeEvicted`.
-- A calendar limit also has `alertAt`, the `start` and `finish` of its period, and an `anchor` if that depends on the caller.
local limits = cjson.decode(limitsJson)
for _, limit in ipairs(limits) do
  if limit.isLifetime then limit.start, limit.finish = 0, math.huge end
  -- The process sends three periods, since its clock may differ from the server's.
  for _, period in ipairs(limit.periods or {}) do
    if not limit.start or now >= period.start then limit.start, limit.finish = period.start, period.finish end
  end
end
