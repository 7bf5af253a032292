-- Leases are a sorted set of ids, scored by their ends.
local ACQUIRE, RELEASE, CLEAR = 1, 3, 4

local function time_to_end(key, rank)
  local ends = call('ZRANGE', KEYS[key], rank, rank, 'WITHSCORES')[2]
  return ends and ends - now or 0
end

local lease = {}

function lease.prepare(op, action, id, most, ttl)
  op.action, op.id, op.max, op.ttl = action, integer(id), most, ttl
end

function lease.check(key, op)
  call('ZREMRANGEBYSCORE', KEYS[key], '-inf', integer(now))
  local open, verdict, wait = call('ZCARD', KEYS[key]), PASS, 0
  if op.action ~= ACQUIRE then
    if op.action ~= CLEAR and not call('ZSCORE', KEYS[key], op.id) then verdict = UNKNOWN end
  elseif op.max == 0 then
    verdict = NEVER
  elseif open >= op.max then
    verdict, wait = WAIT, time_to_end(key, integer(open - op.max))
  end
  return verdict, open, time_to_end(key, '-1'), wait
end

function lease.apply(key, op, used, wait)
  if op.action == CLEAR then
    call('DEL', KEYS[key])
  elseif op.action == RELEASE then
    call('ZREM', KEYS[key], op.id)
  else
    call('ZADD', KEYS[key], integer(now + op.ttl), op.id)
  end
  local lifetime = time_to_end(key, '-1')
  call('PEXPIRE', KEYS[key], integer(lifetime + grace))
  return used, lifetime, wait
end
