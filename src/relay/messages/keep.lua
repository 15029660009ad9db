#!lua
-- Publishes messages on one channel, and keeps them for the readers at aecast's relays.
--
--   KEYS  __aecast__:history:{#CHANNEL}  __aecast__:history:{#CHANNEL}:state
--   ARGV  CHANNEL COUNT SECONDS PAYLOAD...
--
-- It returns what PUBLISH returns. With no payload it uses up an ID, which readers see as a gap.
-- With a COUNT of 0 it only deals the payloads out again, for the lease named in place of SECONDS.
--
-- One call can do the work of several. It then has the keys of each, and the arguments of each
-- behind their number. It returns an array of their results, of which any may be an error.
local call = redis.call
-- The keys are in the first database, whichever the caller has selected.
call('SELECT', 0)
local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local at = ('%.0f'):format(now)
local info = call('INFO', 'replication', 'cluster')
local source = info:match('master_replid:(%x+)') or ''
-- In a Cluster only PUBLISH takes the same way as the messages do.
local announce = info:find('cluster_enabled:1', 1, true) and 'PUBLISH' or 'SPUBLISH'

-- What the relays are told is an array in RESP.
local function bulk(text) return '$' .. #text .. '\r\n' .. text .. '\r\n' end
local function tell(to, items)
  call('SPUBLISH', to, '*' .. #items .. '\r\n' .. table.concat(items))
end

-- Gives each message of a note to one member of each group. A message's number says whose turn it
-- is. A group, and each relay's share of it, begins with three counts: the members, those that are
-- ready, and those whose SUBSCRIBE has run.
local function deal(stream, key, state, leases, note, turn, only)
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
    for i = 1, group[by] > 0 and #note - 2 or 0 do
      local seat, at = (turn + i) % group[by], 1
      while seat >= shares[at][by] + 0 do seat, at = seat - shares[at][by], at + 1 end
      table.insert(shares[at].items, note[i + 2])
    end
    for _, share in ipairs(shares) do
      if #share.items > 1 then tell(share.inbox, share.items) end
    end
  end
end

-- The work for one channel, whose arguments are ARGV[from] to ARGV[to].
local function keep(stream, key, from, to)
  local channel, count, seconds, n = ARGV[from], ARGV[from + 1], ARGV[from + 2], to - from - 2
  from = from + 3
  -- A field that begins with @ is a lease: one relay's members of one group.
  local state, leases, fields = {}, {}, call('HGETALL', key)
  for i = 1, #fields, 2 do
    state[fields[i]] = fields[i + 1]
    if fields[i]:byte() == 64 then leases[#leases + 1] = fields[i] end
  end
  local offset, largest = (state.bytes or 0) + 0, (state.largest or 0) + 0
  local note, bytes = {'', ''}, offset
  for i = from, to do
    note[i - from + 3] = bulk(ARGV[i])
    bytes, largest = bytes + #ARGV[i], math.max(largest, #ARGV[i])
  end

  -- A relay that gives messages back has no subscriber for them, and must not get them again.
  if count == '0' then
    local lease = seconds
    if state[lease] then
      state[lease] = state[lease]:gsub('%d+( %d+)$', '0%1')
      call('HSET', key, lease, state[lease])
    end
    return deal(stream, key, state, leases, note, now, lease:match(':(.*)'))
  end

  -- A script is not undone when it fails, so what may be refused comes before the first XADD.
  if not redis.acl_check_cmd('PUBLISH', channel, '') then
    return redis.error_reply('NOPERM No permissions to access a channel')
  end
  local epoch, last = state.epoch or '0', state.last or '0'
  note[1] = bulk(epoch .. '-' .. last)
  -- Every relay hears how many of the channel's next messages are kept.
  call(announce, '__aecast__:history', ('%d '):format(n) .. channel)

  -- After a restart or a failover this server may lack messages that readers have seen. It then has
  -- another replication ID, and begins another epoch.
  if source ~= state.source then
    epoch, last = ('%.0f'):format(math.max(now / 16, epoch + 1)), 0
  elseif n == 0 and state.gap then
    return 0
  end
  local first = ('%s-%d'):format(epoch, last + 1)
  call('HSET', key, 'source', source, 'epoch', epoch, 'last', last + math.max(n, 1),
    'bytes', bytes, 'largest', largest)
  call('EXPIRE', key, math.max(seconds + 0, 6))
  if n == 0 then call('HSET', key, 'gap', 1) elseif state.gap then call('HDEL', key, 'gap') end

  local id, rest, receivers = first, epoch .. '-*', 0
  for i = from, to do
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
  for i = from, to do receivers = call('PUBLISH', channel, ARGV[i]) end
  note[2] = bulk(first)
  tell(stream, note)
  if #leases > 0 then deal(stream, key, state, leases, note, last) end
  return receivers
end

if #KEYS == 2 then return keep(KEYS[1], KEYS[2], 1, #ARGV) end
local results, to = {}, 0
for i = 2, #KEYS, 2 do
  local from = to + 2
  to = to + 1 + ARGV[to + 1]
  local ok, result = pcall(keep, KEYS[i - 1], KEYS[i], from, to)
  results[i / 2] = ok and result or {err = result.err or result}
end
return results
