-- Describes what each of Lua's searches gives, as text that two interpreters can compare.
function searches(text, pattern, from)
  local function show(ok, ...)
    if not ok then return "error" end
    local results = table.pack(...)
    for index = 1, results.n do results[index] = ("%q"):format(results[index]) end
    return table.concat(results, ",")
  end
  local function every()
    local all = {}
    for first, second in text:gmatch(pattern, from) do all[#all + 1] = show(true, first, second) end
    return table.concat(all, ";")
  end
  return table.concat({
    show(pcall(string.find, text, pattern, from)),
    show(pcall(string.find, text, pattern, from, true)),
    show(pcall(string.match, text, pattern, from)),
    show(pcall(every)),
    show(pcall(string.gsub, text, pattern, "<%0%%%1>")),
    show(pcall(string.gsub, text, pattern, "%2", from)),
    -- With a table, Lua's own overlooks a later capture that is not closed.
    pcall(string.gsub, text, pattern, type) and show(pcall(string.gsub, text, pattern, { a = "A", 2, b = false })) or "",
    show(pcall(string.gsub, text, pattern, function(...) return show(true, ...) end, from)),
  }, " ")
end
