-- Runs the transactions of a batch in turn, as store/transaction.rs does, and writes each key once.
local makers, algorithms = { rate, lease, lockout, tally }, {}
for i, fields in ipairs(ops) do
  local algorithm = algorithms[fields[1]] or makers[fields[1]]()
  algorithms[fields[1]] = algorithm
  ops[i] = {
    check = algorithm.check, apply = algorithm.apply, write = algorithm.write,
    group = fields[2], strangers_only = fields[3] == 1, asks = fields[4] == 1, writes = fields[5] == 1,
  }
  algorithm.prepare(ops[i], unpack(fields, 6))
end

local reply, writers = { now }, {}
local read, written = 3, 1
while work[read] do
  local first, last = read + 1, read + 2 * work[read]
  local at, known, refused = written, false, nil
  for step = first, last, 2 do
    local key, op = work[step], ops[work[step + 1]]
    local verdict, used, reset, wait, is_known = SKIPPED, 0, 0, 0, false
    if not (op.strangers_only and known) then
      verdict, used, reset, wait, is_known = op.check(key, op)
      lifetimes[key] = reset
      -- What time and a reload have done to a state is kept even where nothing is applied, as in memory.
      if stored[key] then writers[key] = op.write end
    end
    if not op.strangers_only then known = is_known end
    if verdict > PASS and verdict < UNKNOWN then
      refused = refused or {}
      refused[op.group] = true
    end
    reply[at + 1], reply[at + 2], reply[at + 3], reply[at + 4] = is_known and verdict + KNOWN or verdict, used, reset, wait
    at = at + 4
  end
  for step = first, last, 2 do
    local key, op = work[step], ops[work[step + 1]]
    local is_held_back = refused and op.asks and (refused[0] or refused[op.group])
    local verdict = reply[written + 1] % APPLIED
    local is_let = verdict == PASS and (not is_held_back or op.even_if_held_back) or verdict == WAIT and op.even_if_over
    if op.writes and is_let then
      local used, reset, wait, is_known = op.apply(key, op, reply[written + 2], reply[written + 4])
      reply[written + 1], reply[written + 2] = verdict + (is_known and APPLIED + KNOWN or APPLIED), used
      reply[written + 3], reply[written + 4] = reset, wait
      lifetimes[key], writers[key] = reset, op.write
    end
    written = written + 4
  end
  read = last + 1
end

for key, write in pairs(writers) do write(key) end
return pack(reply)
