#!lua flags=allow-oom
-- What a relay asks about one channel's history. The keys are those of keep.lua.
local call, stream, key, verb = redis.call, KEYS[1], KEYS[2], ARGV[1]

-- read AFTER THROUGH BYTES: about BYTES of messages, and the ID up to which that is all of them.
if verb == 'read' then
  local after, through, room = ARGV[2], ARGV[3], ARGV[4] + 0
  local largest = (call('HGET', key, 'largest') or room) + 64
  local page = {through}
  while room > 0 do
    local step = math.ceil(room / largest)
    local entries = call('XRANGE', stream, '(' .. after, through, 'COUNT', step)
    for _, entry in ipairs(entries) do
      after, room = entry[1], room - #entry[2][2] - 64
      page[#page + 1] = after
      page[#page + 1] = entry[2][2]
    end
    if #entries < step or after == through then return page end
  end
  page[1] = after
  return page
end

-- The other two take COUNT SECONDS RELAY, and then for each of its groups the name and the three
-- counts that keep.lua deals by.
-- Both renew the relay's leases, and keep the channel's epoch from expiring.
local count, seconds, mine = ARGV[2], ARGV[3], '@' .. ARGV[4] .. ':'
local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local leases = {}
for i = 5, #ARGV, 4 do
  leases[mine .. ARGV[i]] = table.concat(ARGV, ' ', i + 1, i + 3) .. (' %.0f'):format(now + 6e6)
end
local state, fields = {}, call('HGETALL', key)
for i = 1, #fields, 2 do
  local field = fields[i]
  state[field] = fields[i + 1]
  if field:sub(1, #mine) == mine and not leases[field] then call('HDEL', key, field) end
end
for field, lease in pairs(leases) do call('HSET', key, field, lease) end
call('EXPIRE', key, math.max(seconds + 0, 6))
local head = (state.epoch or 0) .. '-' .. (state.last or 0)
local largest = (state.largest or 0) + 0

-- renew: the newest ID, and the length of the longest message.
if verb == 'renew' then return {head, largest} end

-- open: the same, and then exactly what the rule lets a reader have. An entry's fields are
-- payload, time and offset.
local function first_from(id) return call('XRANGE', stream, id, '+', 'COUNT', 1)[1] end
local function last_to(id) return call('XREVRANGE', stream, id, '-', 'COUNT', 1)[1] end
local function has_expired(entry) return entry and now - entry[2][4] >= seconds * 1e6 end
call('XTRIM', stream, 'MAXLEN', count)
local first = first_from('-')
while has_expired(first) do
  -- Halving finds the last expired message of the oldest epoch.
  local epoch, low = first[1]:match('(%d+)-(%d+)')
  local high = last_to(epoch)[1]:match('-(%d+)') + 1
  low = low + 0
  while high - low > 1 do
    local middle = math.floor((low + high) / 2)
    if has_expired(first_from(('%s-%d'):format(epoch, middle))) then low = middle else high = middle end
  end
  call('XTRIM', stream, 'MINID', ('%s-%d'):format(epoch, high))
  first = first_from('-')
end
if not first then return {head, largest} end
local last = last_to('+')
-- Redis may have evicted the state, and not the stream.
if not state.epoch then head = last[1] end
local payload = last[2][2]
local bytes = math.max(last[2][6] + #payload - first[2][6], 0)
-- A short last message comes along, which saves __last__ a request.
return {head, largest, first[1], last[1], call('XLEN', stream), bytes, #payload <= 4096 and payload or nil}
