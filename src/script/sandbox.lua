-- Builds the globals that scripts see, and the function that runs one.
local api, check_time, compile, watch_coroutine, unwrap_error, locate_error = ...
local error, next, pcall, type, xpcall = error, next, pcall, type, xpcall

local READ_ONLY = "Attempt to modify a readonly table"

-- Lua 5.1 has no read-only tables, so scripts get empty ones that read from the real ones.
local behind, fronts = {}, {}

local function read_only(real)
  local front = setmetatable({}, {
    __index = real,
    __newindex = function() error(READ_ONLY, 2) end,
    __metatable = false,
  })
  behind[front], fronts[#fronts + 1] = real, front
  return front
end

local globals = setmetatable({}, {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
  end,
})
local environment = read_only(globals)

for _, name in ipairs {
  "_VERSION", "assert", "error", "gcinfo", "getmetatable", "ipairs", "next", "rawequal", "select",
  "setmetatable", "tonumber", "tostring", "type", "unpack",
} do
  globals[name] = _G[name]
end
for _, name in ipairs { "bit", "cjson", "cmsgpack", "coroutine", "math", "string", "struct", "table" } do
  globals[name] = read_only(_G[name])
end
globals._G = environment
globals.redis = read_only(api)
globals.ruvio = globals.redis
getmetatable("").__metatable = false

-- The real table must not be among the results.
function globals.pairs(t)
  local real = behind[t]
  if not real then return pairs(t) end
  return function(_, key) return next(real, key) end, t, nil
end

function globals.rawget(t, key) return rawget(behind[t] or t, key) end

function globals.rawset(t, key, value)
  if behind[t] then error(READ_ONLY, 0) end
  return rawset(t, key, value)
end

-- The other options would outlast the script.
function globals.collectgarbage(option)
  if option ~= nil and option ~= "collect" and option ~= "count" and option ~= "step" then
    error("collectgarbage takes only 'collect', 'count' and 'step'", 2)
  end
  check_time()
  return collectgarbage(option)
end

function globals.loadstring(text, name)
  local chunk, message = compile(text, name)
  if not chunk then return nil, message end
  return setfenv(chunk, environment)
end

-- The parser does not protect its own strings against a reader that collects garbage.
function globals.load(read, name)
  local pieces = {}
  for piece in read do
    if piece == "" then break end
    pieces[#pieces + 1] = piece
  end
  return globals.loadstring(table.concat(pieces), name or "=(load)")
end

-- Whatever catches errors must pass on the error that says that time is up.
local function caught(succeeded, ...)
  if succeeded then return true, ... end
  check_time()
  return false, unwrap_error((...))
end

local function with_plain_error(succeeded, ...)
  if succeeded then return true, ... end
  local cause = ...
  if type(cause) == "table" and type(rawget(cause, "err")) == "string" then return false, cause.err end
  return false, cause
end

function globals.pcall(...) return with_plain_error(caught(pcall(...))) end

-- No hook runs within the handler of a hook's error, so nothing could stop the handler.
function globals.xpcall(body, handler)
  return caught(xpcall(body, function(cause)
    if not pcall(check_time) then return cause end
    return handler(unwrap_error(cause))
  end))
end

local resume = coroutine.resume
function coroutine.resume(...) return caught(resume(...)) end

for _, name in ipairs { "create", "wrap" } do
  local make = coroutine[name]
  coroutine[name] = function(body) return watch_coroutine(make(body)) end
end

-- Removes what a run has left for the next one to find.
local function clean_up()
  globals.KEYS, globals.ARGV = nil, nil
  -- table.insert appends past a metatable.
  for i = 1, #fronts do
    local front = fronts[i]
    while #front > 0 do front[#front] = nil end
  end
end

local function run(body, has_parameters, keys, args)
  local succeeded, result
  if has_parameters then
    succeeded, result = xpcall(function() return body(keys, args) end, locate_error)
  else
    globals.KEYS, globals.ARGV = keys, args
    succeeded, result = xpcall(body, locate_error)
  end
  clean_up()
  return succeeded, result
end

return environment, run, clean_up
