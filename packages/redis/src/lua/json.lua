-- Gives a value as JSON. cjson would round numbers to 14 digits. An empty table becomes an empty list.
local function toJson(value)
  if type(value) == 'number' then return string.format('%.17g', value) end
  if type(value) ~= 'table' then return cjson.encode(value) end
  local parts = {}
  if #value > 0 or not next(value) then
    for index, item in ipairs(value) do parts[index] = toJson(item) end
    return '[' .. table.concat(parts, ',') .. ']'
  end
  for name, item in pairs(value) do parts[#parts + 1] = cjson.encode(name) .. ':' .. toJson(item) end
  return '{' .. table.concat(parts, ',') .. '}'
end

return toJson
