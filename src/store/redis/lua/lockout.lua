-- The state is {attempts, known sources, time of the next unlock}. An attempt is
-- {id, at, count, spelling}; a known source is {source, spelling, until}.
local ID, AT, COUNT, SPELLING = 1, 2, 3, 4
local RESERVE, SUCCESS, FAILURE, UNLOCK = 1, 2, 4, 5 -- 3 settles as neutral
local RESTORE = 9 -- its failures come as `id`, and what is left of its lock as `pending`
local INSPECT, CLEAR = 10, 11
local STRANGERS, SETTLED, MAX_DOUBLINGS, MAX_KNOWN_SOURCES = 0, 0, 40, 16

local function position(list, test)
  for i = 1, #list do
    if test(list[i]) then return i end
  end
end

local function retain(list, test)
  local kept = {}
  for i = 1, #list do
    if test(list[i]) then kept[#kept + 1] = list[i] end
  end
  return kept
end

local function has_failed(attempt)
  return attempt[ID] == SETTLED or attempt[AT] <= now
end

local function cleared_by(op, attempt)
  return op.spelling ~= 0 and attempt[SPELLING] == op.spelling and has_failed(attempt)
end

local function lock_after(failures, op)
  if failures < op.after then return 0 end
  return min(op.lock_for * 2 ^ min(failures - op.after, MAX_DOUBLINGS), op.max_lock)
end

local function count_of(state, source)
  return position(state[2], function(known) return known[1] == source end) and source or STRANGERS
end

-- Failures, open attempts, the date of the newest attempt, and what is left of the lock.
local function standing(state, count, op)
  local failures, open, newest, last_failure = 0, 0, 0, 0
  for _, attempt in ipairs(state[1]) do
    if attempt[COUNT] == count then
      newest = max(newest, attempt[AT])
      if has_failed(attempt) then
        failures, last_failure = failures + 1, max(last_failure, attempt[AT])
      else
        open = open + 1
      end
    end
  end
  return failures, open, newest, failures >= op.after and max(last_failure + lock_after(failures, op) - now, 0) or 0
end

local function each_count(state, visit)
  for _, known in ipairs(state[2]) do visit(known[1]) end
  visit(STRANGERS)
end

local function forget(state, op)
  state[2] = retain(state[2], function(known) return known[3] > now and op.known_for > 0 end)
  state[1] = retain(state[1], function(attempt)
    return count_of(state, attempt[COUNT]) == attempt[COUNT]
      and (op.unreported_fails == 1 or attempt[ID] == SETTLED or attempt[AT] > now)
  end)
  each_count(state, function(count)
    local _, _, newest, locked_for = standing(state, count, op)
    if locked_for > 0 or newest == 0 then return end
    state[1] = retain(state[1], function(attempt)
      return attempt[COUNT] ~= count or (op.sliding == 1 and attempt[AT] or newest) + op.memory > now
    end)
  end)
end

local function record(state, new, op)
  table.insert(state[1], new)
  if standing(state, new[COUNT], op) > op.after + MAX_DOUBLINGS then
    table.remove(state[1], position(state[1], function(old) return old[COUNT] == new[COUNT] and has_failed(old) end))
  end
end

local function make_known(state, op)
  local sources = retain(state[2], function(known) return known[1] ~= op.source end)
  if #sources >= MAX_KNOWN_SOURCES then
    table.remove(sources, position(sources, function(known) return known[2] == op.spelling end) or 1)
  end
  table.insert(sources, { op.source, op.spelling, now + op.known_for })
  state[2] = sources
end

local function succeed(state, op)
  if op.spelling == 0 or (op.known_for > 0 and op.source == 0) then return end
  local own = op.known_for == 0 and STRANGERS or op.source
  state[1] = retain(state[1], function(attempt) return not (attempt[COUNT] == own and cleared_by(op, attempt)) end)
  if op.known_for > 0 then make_known(state, op) end
end

local function worst_count(state, op)
  local worst, longest, most = STRANGERS, 0, 0
  each_count(state, function(count)
    local failures, _, _, locked_for = standing(state, count, op)
    if locked_for > longest or (locked_for == longest and failures >= most) then
      worst, longest, most = count, locked_for, failures
    end
  end)
  return worst
end

local function describe(state, op)
  local ends = state[3]
  for _, known in ipairs(state[2]) do ends = max(ends, known[3]) end
  each_count(state, function(count)
    local failures, open, newest = standing(state, count, op)
    if failures + open > 0 then ends = max(ends, newest + max(op.memory, lock_after(failures + open, op))) end
  end)
  local count = op.action == INSPECT and worst_count(state, op) or count_of(state, op.source)
  local failures, _, _, locked_for = standing(state, count, op)
  return failures, max(ends - now, 0), locked_for, count ~= STRANGERS
end

local lockout = {}

function lockout.prepare(op, ...)
  op.action, op.id, op.anywhere, op.pending, op.challenge_from, op.source, op.spelling, op.after, op.lock_for,
    op.max_lock, op.sliding, op.memory, op.known_for, op.unreported_fails = ...
end

function lockout.check(key, op)
  local state = states[key] or stored[key] and unpack_state(stored[key]) or { {}, {}, 0 }
  states[key] = state
  forget(state, op)
  local verdict = PASS
  if op.action == RESERVE then
    local failures, open, _, locked_for = standing(state, count_of(state, op.source), op)
    if locked_for > 0 then
      verdict = WAIT
    elseif op.challenge_from > 0 and failures + open + 1 >= op.challenge_from then
      verdict = CHALLENGE
    elseif failures + open >= op.after and open > 0 then
      verdict = BUSY
    end
  elseif op.action == UNLOCK then
    if now < state[3] or not position(state[1], function(attempt) return cleared_by(op, attempt) end) then
      verdict = UNKNOWN
    end
  elseif op.anywhere == 0 and not position(state[1], function(attempt) return attempt[ID] == op.id end) then
    verdict = UNKNOWN
  end
  return verdict, describe(state, op)
end

function lockout.apply(key, op)
  local state = states[key]
  local new = { SETTLED, now, count_of(state, op.source), op.spelling }
  if op.action == RESERVE then
    record(state, { op.id, now + op.pending, new[COUNT], op.spelling }, op)
  elseif op.action == RESTORE then
    if op.source ~= 0 and op.known_for > 0 and new[COUNT] == STRANGERS then make_known(state, op) end
    local count, at = count_of(state, op.source), min(max(now + op.pending - lock_after(op.id, op), 0), now)
    for _ = standing(state, count, op) + 1, op.id do table.insert(state[1], { SETTLED, at, count, op.spelling }) end
  elseif op.action == UNLOCK then
    state[1] = retain(state[1], function(attempt) return not cleared_by(op, attempt) end)
    state[3] = now + op.memory
  elseif op.action == CLEAR then
    state[1] = retain(state[1], function(attempt) return not has_failed(attempt) end)
  else
    local index = position(state[1], function(attempt) return attempt[ID] == op.id end)
    local attempt = index and table.remove(state[1], index) or new
    if op.action == SUCCESS then
      succeed(state, op)
    elseif op.action == FAILURE then
      record(state, { SETTLED, min(attempt[AT], now), attempt[COUNT], attempt[SPELLING] }, op)
    end
  end
  if op.action ~= RESERVE then forget(state, op) end
  return describe(state, op)
end

function lockout.write(key)
  if lifetimes[key] == 0 then return call('DEL', KEYS[key]) end
  call('SET', KEYS[key], pack(states[key]), 'PX', integer(lifetimes[key] + grace))
end
