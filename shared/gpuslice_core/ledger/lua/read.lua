-- The epoch, then each hash in `keys`, all as of one moment.
-- Without `keys`: the epoch, the key of the newest event, and the pod of that UID.

local reply = {require_trust()}
if not args.keys then
  local _, uid = newest(EVENTS)
  return {reply[1], uid, redis.call('HGETALL', POD .. uid)}
end
for i, key in ipairs(args.keys) do
  reply[i + 1] = redis.call('HGETALL', key)
end
return reply
