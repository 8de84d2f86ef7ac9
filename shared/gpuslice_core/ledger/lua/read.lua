-- The epoch, then each hash in `keys`, all as of one moment.

local reply = {require_trust()}
for i, key in ipairs(args.keys) do
  reply[i + 1] = redis.call('HGETALL', key)
end
return reply
