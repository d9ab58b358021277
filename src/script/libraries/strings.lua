-- The parts of `gmatch` and `gsub` that keep state or call the script. Called through Rust, a
-- script's function would lose the value of its error, and take much more of the stack.
local start_gmatch, start_gsub, next_match, next_replacement, as_replacement = ...
local concat, sub, type = table.concat, string.sub, type

function string.gmatch(...)
    local subject, pattern = start_gmatch(...)
    local from = 0
    local function advance(resume, ...)
        if resume then
            from = resume
            return ...
        end
    end
    return function() return advance(next_match(subject, pattern, from)) end
end
string.gfind = string.gmatch

local function look_up(replacer, resume, start, stop, key)
    return resume, start, stop, resume and replacer[key]
end

local function call(replacer, resume, start, stop, ...)
    return resume, start, stop, resume and replacer(...)
end

function string.gsub(...)
    local subject, limit, pattern = start_gsub(...)
    -- With a string to put in, the work is done already, and these are its results.
    if not pattern then return subject, limit end

    local _, _, replacer = ...
    local is_table = type(replacer) == 'table'
    local replace = is_table and look_up or call
    local pieces, length, count, from, copied = {}, 0, 0, 0, 0
    while count < limit do
        local resume, start, stop, value =
            replace(replacer, next_replacement(subject, pattern, from, is_table))
        if not resume then break end
        count, from = count + 1, resume
        if value then
            if type(value) ~= 'string' then value = as_replacement(value) end
            pieces[length + 1] = sub(subject, copied + 1, start)
            pieces[length + 2] = value
            length, copied = length + 2, stop
        end
    end
    pieces[length + 1] = sub(subject, copied + 1)
    return concat(pieces), count
end
