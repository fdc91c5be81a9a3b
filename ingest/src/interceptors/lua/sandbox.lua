-- Runs before a script. It takes away what reaches outside, and what could outrun the clock.
--
-- The clock is read by a hook between Lua's instructions. So no library function may loop for long
-- in C, and no Lua code may run where hooks are off: in a finalizer, in xpcall's handler, or while a
-- coroutine closes. That is why there are no metatables and no coroutines.

local native = ...
local error, select, tonumber, tostring, type, raw_pcall = error, select, tonumber, tostring, type, pcall
local caught, next_match, replace = native.caught, native.next_match, native.replace
local rep, sub = string.rep, string.sub
local concat, insert, move, remove, sort = table.concat, table.insert, table.move, table.remove, table.sort

collectgarbage, dofile, getmetatable, load, loadfile, print, setmetatable, warn = nil
math.random, math.randomseed, string.dump = nil

local function settle(handler, ok, ...)
  if ok then return true, ... end
  local thrown = caught((...))
  if handler then thrown = handler(thrown) end
  return false, thrown
end
function pcall(...) return settle(nil, raw_pcall(...)) end
function xpcall(body, handler, ...) return settle(handler, raw_pcall(body, ...)) end

-- A table with a few far-apart keys can have a length in the billions.
local function bound(count)
  if count > 1 << 22 then error("too many elements to move", 3) end
end
function table.insert(list, first, ...)
  if select("#", ...) > 0 then bound(#list) end
  return insert(list, first, ...)
end
function table.remove(list, position)
  if position then bound(#list) end
  return remove(list, position)
end
function table.move(from, first, last, ...)
  bound(last + 0.0 - first)
  return move(from, first, last, ...)
end
function table.sort(list, is_before)
  return sort(list, function(a, b)
    if is_before then return is_before(a, b) end
    return a < b
  end)
end

function string.rep(text, count, separator)
  if text == "" and (separator or "") == "" then return "" end
  return rep(text, count, separator)
end

string.find, string.match = native.find, native.match

function string.gmatch(text, pattern, from)
  local last_end
  local function advance(first, last, ...)
    if not first then return nil end
    from, last_end = last + 1, last
    return ...
  end
  return function() return advance(next_match(text, pattern, from, last_end, false)) end
end

-- With a function or a table the pieces are gathered here, where their memory counts.
function string.gsub(text, pattern, with, most)
  local kind = type(with)
  if kind ~= "function" and kind ~= "table" then return replace(text, pattern, with, most) end
  local pieces, count, last_end = {}, 0, nil
  local function add(first, last, ...)
    if not first then return false end
    local piece
    if kind == "table" then piece = with[...] else piece = with(...) end
    pieces[2 * count + 1] = sub(text, (last_end or 0) + 1, first - 1)
    pieces[2 * count + 2] = piece or sub(text, first, last)
    count, last_end = count + 1, last
    return true
  end
  local limit = sub(pattern, 1, 1) == "^" and 1 or math.huge
  if most and tonumber(most) < limit then limit = tonumber(most) end
  while count < limit and add(next_match(text, pattern, (last_end or 0) + 1, last_end, true)) do end
  pieces[2 * count + 1] = sub(text, (last_end or 0) + 1)
  return concat(pieces), count
end

-- The driver returns true, the body if it is new, and the headers; or false, and why if it is refused.
return function(intercept)
  return function(body, headers, time)
    local event = { body = body, headers = headers, time = time }
    local verdict, why = intercept(event)
    if verdict == "drop" then return false end
    if verdict == "refuse" then return false, tostring(why or "the script refused it") end
    if verdict ~= nil and verdict ~= "keep" then
      error('intercept must return nothing, "keep", "drop" or "refuse", not ' .. tostring(verdict), 0)
    end
    if type(event.body) ~= "string" then error("event.body is not a string", 0) end
    return true, event.body ~= body and event.body or nil, event.headers
  end
end
