-- Runs a user's function with nothing in reach but its arguments and pure library functions.
--
-- A call can keep nothing for the next, and can learn neither the time nor an address. That keeps
-- results the same after a restart. There is no pcall, so nothing can catch the end of its budget.

local source, instructions_max = ...

local STRIDE = 1000 -- Instructions between checks of the budget.
-- No hook interrupts a library's loop in C, so it is charged in advance, at this rate.
local STEPS_PER_INSTRUCTION = 64

local sethook = debug.sethook
local find, gsub, rep, format = string.find, string.gsub, string.rep, string.format
local budget = 0

local function spend(instructions)
  budget = budget - instructions
  if budget < 0 then error("it ran over its limit of instructions", 0) end
end

local function tick() spend(STRIDE) end

local function read_only(members, what)
  return setmetatable({}, {
    __index = members,
    __newindex = function() error(what .. " cannot be changed; use a local", 2) end,
  })
end

local function pick(library, names)
  local picked = {}
  for name in names:gmatch("%S+") do picked[name] = library[name] end
  return picked
end

-- Wraps a pattern function, to charge for its worst-case backtracking before it runs: the number
-- of ways in which the pattern's repeats could divide the text among them.
local function metered(match)
  return function(text, pattern, from, plain)
    if type(pattern) == "string" and (type(text) == "string" or type(text) == "number") then
      local length, steps = #tostring(text), #pattern + 1.0
      local repeats, options = 1, 0
      if not (plain and match == find) then
        local bare = gsub(gsub(gsub(pattern, "%%[b1-9]", "*"), "%%.", "x"), "%[.-%]", "x")
        repeats = select(2, gsub(bare, "[*+-]", "")) + (find(bare, "^%^") and 0 or 1)
        options = select(2, gsub(bare, "%?", ""))
      end
      for count = 1, repeats do steps = steps * (length + count) / count end
      spend(steps * 2 ^ options / STEPS_PER_INSTRUCTION)
    end
    return match(text, pattern, from, plain)
  end
end

local null = read_only({}, "null")
local list_mark = {} -- Tells an empty list from an empty object.

local function is_plain(value) return type(value) ~= "table" and type(value) ~= "function" end

local strings = pick(string, "byte char len lower reverse sub upper")
for name, match in pairs(pick(string, "find gmatch gsub match")) do strings[name] = metered(match) end

function strings.rep(text, count, between)
  spend(math.max(tonumber(count) or 0, 0) / STEPS_PER_INSTRUCTION)
  return rep(text, count, between)
end

function strings.format(pattern, ...)
  for _, value in pairs({ ... }) do
    if not is_plain(value) then error("format takes no tables or functions", 2) end
  end
  if find(gsub(pattern, "%%%%", ""), "%%[-%d]*p") then error("format has no %p", 2) end
  return format(pattern, ...)
end

-- These shift every later element in C, and a sparse table can have any length, so charge for it.
local tables = pick(table, "concat pack sort unpack")
for name, shift in pairs(pick(table, "insert remove")) do
  tables[name] = function(list, ...)
    if select("#", ...) > (name == "insert" and 1 or 0) then spend(#list / STEPS_PER_INSTRUCTION) end
    return shift(list, ...)
  end
end

local globals = pick(_G, "assert error ipairs select tonumber type")
globals.null = null
globals.string = read_only(strings, "string")
globals.table = read_only(tables, "table")
globals.utf8 = read_only(pick(utf8, "char codepoint codes len offset"), "utf8")
globals.math = read_only(pick(math, [[abs acos asin atan ceil cos deg exp floor fmod huge log max
  maxinteger min mininteger modf pi rad sin sqrt tan tointeger type]]), "math")

function globals.tostring(value) return is_plain(value) and tostring(value) or type(value) end

-- Iterates in sorted order, since the order of Lua's own `pairs` differs between processes.
function globals.pairs(members)
  local keys, at = {}, 0
  for key in next, members do keys[#keys + 1] = key end
  table.sort(keys, function(a, b)
    if type(a) ~= type(b) then return type(a) < type(b) end
    return a < b
  end)
  return function()
    at = at + 1
    return keys[at], members[keys[at]]
  end
end

local user, problem = load(source, "=lua", "t", read_only(globals, "a global"))
getmetatable("").__index = strings

-- Gives true and the function's result, or false and the reason.
local function call(...)
  budget = instructions_max
  local thread = coroutine.create(user)
  sethook(thread, tick, "", STRIDE)
  local ok, result = coroutine.resume(thread, ...)
  if ok or type(result) == "string" then return ok, result end
  return false, "it raised an error that is not a string"
end

local function as_list(members) return setmetatable(members, list_mark) end

local function kind(value)
  if value == null then return "null" end
  if type(value) ~= "table" then return type(value) end
  return getmetatable(value) == list_mark and "list" or "table"
end

return problem, call, null, as_list, kind, collectgarbage
