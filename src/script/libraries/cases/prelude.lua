-- What the cases may use. Each line of the files here is `expression --> outcome`, in which `@`
-- stands for the position of the call. All but `limits.txt` hold the outcomes that Redis 8.8 gave.
local function show(value)
    local parts = {}
    if type(value) == 'string' then
        for index = 1, #value do
            local byte = value:byte(index)
            parts[index] = (byte >= 32 and byte < 127 and '%c' or '<%02x>'):format(byte)
        end
        return "'" .. table.concat(parts) .. "'"
    elseif type(value) == 'table' then
        for key, item in pairs(value) do parts[#parts + 1] = show(key) .. '=' .. show(item) end
        table.sort(parts)
        return '{' .. table.concat(parts, ',') .. '}'
    elseif type(value) == 'number' then
        return value ~= value and 'nan' or ('%.17g'):format(value)
    end
    return type(value) == 'boolean' and tostring(value) or type(value)
end

local function outcome(is_ok, ...)
    local parts = { ... }
    if not is_ok then return 'error: ' .. tostring(parts[1]) end
    for index = 1, select('#', ...) do parts[index] = show(parts[index]) end
    return table.concat(parts, ' ')
end

-- Keeps a call from being a tail call.
local function all(...) return ... end

local function matches(subject, pattern)
    local found = {}
    for first, second in subject:gmatch(pattern) do found[#found + 1] = { first, second } end
    return found
end

-- A table `depth` levels deep, each of which holds the next under every one of the keys.
local function nest(depth, ...)
    local inner = {}
    for _ = 2, depth do
        local outer = {}
        for _, key in ipairs { ... } do outer[key] = inner end
        inner = outer
    end
    return inner
end

local function list(length, item)
    local items = {}
    for index = 1, length do items[index] = item or 'item' .. index end
    return items
end

-- A table of few values whose length is 2^29.
local function hollow()
    local fields = {}
    for power = 0, 29 do fields[power + 1] = '[' .. 2 ^ power .. ']=1' end
    return loadstring('return {' .. table.concat(fields, ',') .. '}')()
end

-- The table after a change, and what the change returned.
local function after(change, items, ...) return items, change(items, ...) end
