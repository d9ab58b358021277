-- The loops of these functions run in Lua, where the engine's hook can end them. In C they could
-- take minutes: a position may be far below 1, and 30 well-placed values make a length of 2^29.
local check_insert, check_remove, check_foreach, check_foreachi, check_maxn, check_sort,
    check_unpack, raise = ...
local error, getmetatable, next, pcall, rawget, rawset, select, type =
    error, getmetatable, next, pcall, rawget, rawset, select, type
local append, match, sort, unpack_range = table.insert, string.match, table.sort, unpack

-- Fills the indexes from `first` to `last`, each with the value of the next.
local function shift(list, first, last, step)
    if getmetatable(list) == nil then
        for index = first, last, step do list[index] = list[index + step] end
    else
        for index = first, last, step do rawset(list, index, rawget(list, index + step)) end
    end
end

function table.insert(...)
    local list, position, value = ...
    if select('#', ...) == 2 and type(list) == 'table' then
        append(list, position)
    else
        position = check_insert(...)
        -- This lets a read-only table refuse.
        if getmetatable(list) == false then list[position] = list[position] end
        shift(list, #list + 1, position + 1, -1)
        rawset(list, position, value)
    end
end

function table.remove(...)
    local list, position = ...
    if position ~= nil and position ~= 1 or type(list) ~= 'table' then
        position = check_remove(...)
    end
    local last = #list
    position = position or last
    if position < 1 or position > last then return end
    local value = rawget(list, position)
    if position < last then shift(list, position, last - 1, 1) end
    rawset(list, last, nil)
    return value
end

function table.foreachi(...)
    check_foreachi(...)
    local list, visit = ...
    for index = 1, #list do
        local result = visit(index, rawget(list, index))
        if result ~= nil then return result end
    end
end

-- Each step of a traversal looks its key up, which is slow among keys that collide.
function table.foreach(...)
    check_foreach(...)
    local map, visit = ...
    for key, value in next, map do
        local result = visit(key, value)
        if result ~= nil then return result end
    end
end

function table.maxn(...)
    if type((...)) ~= 'table' then check_maxn(...) end
    local greatest = 0
    for key in next, (...) do
        if type(key) == 'number' and key > greatest then greatest = key end
    end
    return greatest
end

local function less(left, right) return left < right end

-- The quicksort stays in C, but every comparison passes through Lua.
function table.sort(...)
    local list, order = ...
    local compare = order or less
    if check_sort(...) then
        compare = function(left, right) return (order(left, right)) end
    end
    local is_sorted, problem = pcall(sort, list, compare)
    if is_sorted then return end
    if problem == 'invalid order function for sorting' then raise(problem) end
    error(type(problem) == 'string' and match(problem, '^library:%d+: (.*)') or problem, 0)
end

-- The original crashes on a range whose length overflows.
function unpack(...)
    local list, first, last = ...
    if first == nil and last == nil and type(list) == 'table' and #list < 8000 then
        return unpack_range(list)
    end
    return unpack_range(list, check_unpack(...))
end
