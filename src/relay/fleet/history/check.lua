#!lua flags=no-writes
-- Fails unless this server, and the relay's user there, can do all that the other scripts need.
local key = KEYS[1]
local needed = {
  {'SELECT', 0}, {'TIME'}, {'INFO'}, {'PUBSUB', 'SHARDNUMSUB'}, {'SPUBLISH', key, ''}, {'SSUBSCRIBE', key},
  {'HGET', key, ''}, {'HGETALL', key}, {'HSET', key, '', ''}, {'HDEL', key, ''}, {'EXPIRE', key, 1},
  {'XADD', key, '*', '', ''}, {'XTRIM', key, 'MAXLEN', 1}, {'XLEN', key},
  {'XRANGE', key, '-', '+'}, {'XREVRANGE', key, '+', '-'},
}
for _, command in ipairs(needed) do
  if not redis.acl_check_cmd(unpack(command)) then
    return redis.error_reply('NOPERM No permissions to run ' .. command[1] .. ' on ' .. key)
  end
end
return 1
