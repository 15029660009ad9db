#!lua
-- Publishes messages on one channel, and keeps them for the readers at aecast's relays.
--
--   KEYS  __aecast__:history:{#CHANNEL}  __aecast__:history:{#CHANNEL}:state
--   ARGV  CHANNEL COUNT SECONDS PAYLOAD...
--
-- It returns what PUBLISH returns. With no payload it uses up an ID, which readers see as a gap.
-- With a COUNT of 0 it only deals the payloads out again, to the group named in place of SECONDS.
local call, stream, key = redis.call, KEYS[1], KEYS[2]
local channel, count, seconds, n = ARGV[1], ARGV[2], ARGV[3], #ARGV - 3
-- The keys are in the first database, whichever the caller has selected.
call('SELECT', 0)
local time = call('TIME')
local now = time[1] * 1e6 + time[2]

-- A field that begins with @ is a lease: one relay's members of one group.
local state, leases = {}, {}
local fields = call('HGETALL', key)
for i = 1, #fields, 2 do
  state[fields[i]] = fields[i + 1]
  if fields[i]:byte() == 64 then leases[#leases + 1] = fields[i] end
end

-- What the relays are told is an array in RESP.
local function bulk(text) return '$' .. #text .. '\r\n' .. text .. '\r\n' end
local function tell(to, items)
  return call('SPUBLISH', to, '*' .. #items .. '\r\n' .. table.concat(items))
end
local note = {'', ''}
for i = 1, n do note[i + 2] = bulk(ARGV[i + 3]) end

-- Gives each message to one member of each group. A message's number says whose turn it is.
-- A group, and each relay's share of it, begins with three counts: the members, those that are
-- ready, and those whose SUBSCRIBE has run.
local function deal(turn, only)
  local groups = {}
  table.sort(leases)
  for _, lease in ipairs(leases) do
    local relay, name = lease:match('^@(%w+):(.*)$')
    local share = {state[lease]:match('(%d+) (%d+) (%d+) (%d+)')}
    share.inbox, share.items = stream .. ':' .. relay, {bulk(name)}
    if share[4] + 0 < now then
      call('HDEL', key, lease)
    elseif name == (only or name) and call('PUBSUB', 'SHARDNUMSUB', share.inbox)[2] > 0 then
      local group = groups[name] or {0, 0, 0, shares = {}}
      for by = 1, 3 do group[by] = group[by] + share[by] end
      table.insert(group.shares, share)
      groups[name] = group
    end
  end
  for _, group in pairs(groups) do
    -- Members that are behind are passed over, unless all are. What has come back goes to none
    -- that is still joining, or it could go round for as long as that takes.
    local by, shares = only and 3 or group[2] > 0 and 2 or 1, group.shares
    for i = 1, group[by] > 0 and n or 0 do
      local seat, at = (turn + i) % group[by], 1
      while seat >= shares[at][by] + 0 do seat, at = seat - shares[at][by], at + 1 end
      table.insert(shares[at].items, note[i + 2])
    end
    for _, share in ipairs(shares) do
      if #share.items > 1 then tell(share.inbox, share.items) end
    end
  end
end
if count == '0' then return deal(now, seconds) end

-- A script is not undone when it fails, so what may be refused comes before the first XADD.
if not redis.acl_check_cmd('PUBLISH', channel, '') then
  return redis.error_reply('NOPERM No permissions to access a channel')
end
local epoch, last = state.epoch or '0', state.last or '0'
local previous = epoch .. '-' .. last

-- Every relay hears how many of the channel's next messages are kept. In a Cluster only PUBLISH
-- takes the same way as they do.
local info = call('INFO', 'replication', 'cluster')
local verb = info:find('cluster_enabled:1', 1, true) and 'PUBLISH' or 'SPUBLISH'
call(verb, '__aecast__:history', n .. ' ' .. channel)

-- After a restart or a failover this server may lack messages that readers have seen. It then has
-- another replication ID, and begins another epoch.
local source = info:match('master_replid:(%x+)') or ''
if source ~= state.source then
  epoch, last = ('%.0f'):format(math.max(now / 16, epoch + 1)), 0
elseif n == 0 and state.gap then
  return 0
end
local first = ('%s-%d'):format(epoch, last + 1)
local offset, largest = (state.bytes or 0) + 0, (state.largest or 0) + 0
local bytes = offset
for i = 4, #ARGV do
  bytes, largest = bytes + #ARGV[i], math.max(largest, #ARGV[i])
end
call('HSET', key, 'source', source, 'epoch', epoch, 'last', last + math.max(n, 1),
  'bytes', bytes, 'largest', largest)
call('EXPIRE', key, math.max(seconds + 0, 6))
if n == 0 then call('HSET', key, 'gap', 1) elseif state.gap then call('HDEL', key, 'gap') end

local id, rest, at, receivers = first, epoch .. '-*', ('%.0f'):format(now), 0
for i = 4, #ARGV do
  call('XADD', stream, id, 'payload', ARGV[i], 'time', at, 'offset', offset)
  id, offset = rest, offset + #ARGV[i]
end
if n > 0 then
  call('EXPIRE', stream, seconds)
  call('XTRIM', stream, 'MAXLEN', count)
  -- An ID has no time in it. So one is marked, and all before it goes SECONDS later.
  if now - (state.marked_at or 0) > seconds * 1e6 then
    call('XTRIM', stream, 'MINID', state.marked or 0)
    call('HSET', key, 'marked', first, 'marked_at', at)
  end
end
for i = 4, #ARGV do receivers = call('PUBLISH', channel, ARGV[i]) end
note[1], note[2] = bulk(previous), bulk(first)
tell(stream, note)
if #leases > 0 then deal(last) end
return receivers
