-- A meter is {FIXED, window, used}, {SLIDING, newest, count...} or {BUCKET, debt, progress, at}.
local FIXED, SLIDING, BUCKET = 1, 2, 3
local TAKE, NEED_BALANCE, CHARGE, REFUND = 1, 2, 3, 4
local MAX_USED, MAX_WAIT, DAY = 2 ^ 35, 2 ^ 42, 86400000
-- A fixed window is stored as one integer, which Redis keeps in less memory than a string:
-- the count, followed by the last five digits of the window's number.
local WINDOWS, ONE_MORE = 100000, '100000'

local function divide(a, b)
  local rest = fmod(a, b)
  return (a - rest) / b, rest
end

-- The quotient and rest of a * b / c, where a * b may be past what a double holds exactly.
local function multiply_divide(a, b, c)
  if a * b < 2 ^ 53 then return divide(a * b, c) end
  if a * b / c > 4 * MAX_WAIT then return 4 * MAX_WAIT, 0 end
  local b_quotient, b_rest = divide(b, c)
  local quotient, rest = 0, 0
  for power = 52, 0, -1 do
    quotient, rest = quotient * 2, rest * 2
    if a >= 2 ^ power then
      a, quotient, rest = a - 2 ^ power, quotient + b_quotient, rest + b_rest
    end
    while rest >= c do quotient, rest = quotient + 1, rest - c end
  end
  return quotient, rest
end

-- A period of 0 is the calendar's month.
local function start_of(window, period)
  if period > 0 then return window * period end
  local years, month = divide(window, 12)
  local days_before = ({ 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334 })[month + 1]
  local february = 1969 + years + (month >= 2 and 1 or 0)
  local leap_days = floor(february / 4) - floor(february / 100) + floor(february / 400) - 477
  return (years * 365 + days_before + leap_days) * DAY
end

local function window_at(time, period)
  if period > 0 then return (divide(time, period)) end
  local month = divide(time, 31 * DAY)
  while start_of(month + 1, 0) <= time do month = month + 1 end
  return month
end

local function used_of(meter)
  if meter[1] == FIXED then return meter[3] end
  if meter[1] == BUCKET then return meter[2] end
  local used = 0
  for i = 3, #meter do used = used + meter[i] end
  return used
end

local function new_meter(op, used)
  if op.algorithm == FIXED then return { FIXED, op.window, used } end
  if op.algorithm == BUCKET then return { BUCKET, used, 0, now } end
  local meter = { SLIDING, (divide(now * op.segments, op.period)) }
  for i = 3, op.segments + 1 do meter[i] = 0 end
  meter[op.segments + 2] = used
  return meter
end

local function read_meter(key, op)
  local value = stored[key]
  if not value then return new_meter(op, 0) end
  local number = tonumber(value)
  if not number then return unpack_state(value) end
  stored[key] = number
  local digits = number % WINDOWS
  local ahead = (digits - op.window) % WINDOWS
  if ahead > 1 then return { FIXED, op.window, 0 } end
  return { FIXED, op.window + ahead, (number - digits) / WINDOWS }
end

local function age(meter, op)
  if meter[1] == SLIDING then
    local last = #meter
    local gone = divide(now * (last - 2), op.period) - meter[2]
    if gone > 0 then
      meter[2] = meter[2] + gone
      for i = 3, last do meter[i] = meter[i + gone] or 0 end
    end
  elseif meter[1] == BUCKET and now > meter[4] then
    local tokens, progress = multiply_divide(now - meter[4], op.limit, op.period)
    progress = progress + meter[3]
    if progress >= op.period then tokens, progress = tokens + 1, progress - op.period end
    if tokens < meter[2] then
      meter[2], meter[3], meter[4] = meter[2] - tokens, progress, now
    else
      meter[2], meter[3], meter[4] = 0, 0, now
    end
  end
end

local function time_to_free(meter, units, op)
  if meter[1] == FIXED then return start_of(meter[2] + 1, op.period) - now end
  if units == 0 then return 0 end
  if meter[1] == BUCKET then
    local limit = max(op.limit, 1)
    local whole, rest = multiply_divide(units, op.period, limit)
    return min(whole + ceil((rest - meter[3]) / limit), MAX_WAIT) + meter[4] - now
  end
  local segment, freed = meter[2] + 1, 0
  for i = 3, #meter do
    freed = freed + meter[i]
    if freed >= units then break end
    segment = segment + 1
  end
  return ceil(segment * op.period / (#meter - 2)) - now
end

local function give_back(meter, op)
  local cost, at = op.cost, op.at
  if meter[1] == FIXED then
    if at == 0 or window_at(at, op.period) == meter[2] then meter[3] = max(meter[3] - cost, 0) end
  elseif meter[1] == BUCKET then
    meter[2] = max(meter[2] - cost, 0)
    if meter[2] == 0 then meter[3] = 0 end
  else
    local last = #meter
    local taken_in = divide(at * (last - 2), op.period)
    for i = last, 3, -1 do
      if at == 0 or taken_in + last - i == meter[2] then
        local back = min(cost, meter[i])
        meter[i], cost = meter[i] - back, cost - back
      end
    end
  end
end

local rate = {}

function rate.prepare(op, ...)
  op.action, op.cost, op.at, op.algorithm, op.limit, op.period, op.segments, op.capacity = ...
  op.window = window_at(now, op.period)
  op.window_left = start_of(op.window + 1, op.period) - now
  op.need = op.action == TAKE and op.cost or op.action == NEED_BALANCE and 1
end

-- Calls to functions are most of a script's time, so the commonest case, a take that fits the
-- current fixed window, makes none that it can avoid.
function rate.check(key, op)
  local meter = states[key]
  if not meter then
    meter = read_meter(key, op)
    if meter[1] ~= FIXED then age(meter, op) end
    states[key] = meter
  end
  if meter[1] == FIXED and op.algorithm == FIXED and meter[2] == op.window and meter[3] + op.cost < op.capacity then
    return PASS, meter[3], op.window_left, 0
  end
  if meter[1] ~= op.algorithm or (op.algorithm == SLIDING and #meter ~= op.segments + 2) then
    meter = new_meter(op, used_of(meter))
  end
  states[key] = meter
  local used, need, verdict, wait = used_of(meter), op.need, PASS, 0
  if need then
    if need > op.capacity or op.capacity == 0 then
      verdict = NEVER
    elseif used + need > op.capacity then
      verdict, wait = WAIT, time_to_free(meter, used + need - op.capacity, op)
    end
  end
  return verdict, used, time_to_free(meter, used, op), wait
end

function rate.apply(key, op, used, wait)
  local meter = states[key]
  if op.action == TAKE and meter[1] == FIXED and meter[2] == op.window and meter[3] + op.cost < MAX_USED then
    meter[3] = meter[3] + op.cost
    return used, op.window_left, wait
  elseif op.action == REFUND then
    give_back(meter, op)
  else
    local place = meter[1] == BUCKET and 2 or #meter
    meter[place] = meter[place] + min(op.cost, MAX_USED - used_of(meter))
  end
  return used, time_to_free(meter, used_of(meter), op), wait
end

function rate.write(key)
  local meter = states[key]
  if meter[1] ~= FIXED then
    return call('SET', KEYS[key], pack(meter), 'PX', integer(lifetimes[key] + grace))
  end
  local number, before = meter[3] * WINDOWS + meter[2] % WINDOWS, stored[key]
  local change = type(before) == 'number' and number - before
  if change == 0 then return end
  if change and change % WINDOWS == 0 then
    return call('INCRBY', KEYS[key], change == WINDOWS and ONE_MORE or integer(change))
  end
  call('SET', KEYS[key], integer(number), 'PX', integer(lifetimes[key] + grace))
end
