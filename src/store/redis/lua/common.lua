-- The files of this folder are joined into one script: this one, the algorithms, then batch.lua.
-- Each algorithm is the twin of the file of the same name under src/limit, which gives the reasons.
local floor, ceil, min, max, fmod, format = math.floor, math.ceil, math.min, math.max, math.fmod, string.format
local call, pack, unpack_state = redis.call, cmsgpack.pack, cmsgpack.unpack
local KEYS, tonumber, type = KEYS, tonumber, type

local PASS, WAIT, NEVER, BUSY, CHALLENGE, UNKNOWN, SKIPPED = 0, 1, 2, 3, 4, 5, 6
local APPLIED, KNOWN = 8, 16

-- `work` is the batch, `ops` the distinct operations that it names. wire.rs writes both.
local work, ops = unpack_state(ARGV[1]), unpack_state(ARGV[2])
local now, grace = work[1], work[2]
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1000 + floor(time[2] / 1000)
end

-- By key number: the value as it was read, the state made of it, and the lifetime of that state.
local MOST_UNPACKED = 4000 -- Lua's stack holds 8000 values
local stored, states, lifetimes = call('MGET', unpack(KEYS, 1, min(#KEYS, MOST_UNPACKED))), {}, {}
for key = MOST_UNPACKED + 1, #KEYS do stored[key] = call('MGET', KEYS[key])[1] end

-- Some versions of Redis would print a large number with an exponent.
local function integer(number)
  return format('%d', number)
end
