-- The value is a plain integer, which envoyproxy/ratelimit may be raising too.
local MAX_TOTAL = 2 ^ 52

local tally = {}
-- By key number, for the totals that have changed. Time does nothing to the others.
local tally_ttls = {}

function tally.prepare(op, action, ...)
  op.subtracts, op.even_if_over, op.even_if_held_back = action >= 3, true, action == 1
  op.cost, op.limit, op.ends_in, op.ttl = ...
end

function tally.check(key, op)
  local total = states[key] or min(max(tonumber(stored[key]) or 0, 0), MAX_TOTAL)
  states[key] = total
  if not op.subtracts and total + op.cost > op.limit then return WAIT, total, op.ends_in, op.ends_in end
  return PASS, total, op.ends_in, 0
end

function tally.apply(key, op, _, wait)
  local total = states[key]
  states[key] = op.subtracts and max(total - op.cost, 0) or min(total + op.cost, MAX_TOTAL)
  tally_ttls[key] = op.ttl
  return total, op.ends_in, wait
end

function tally.write(key)
  if tally_ttls[key] then call('SET', KEYS[key], integer(states[key]), 'PX', integer(tally_ttls[key])) end
end
