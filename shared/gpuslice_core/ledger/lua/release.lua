-- Free a revoking reservation. The caller has fenced its pod and seen it unbound.

require_trust()

local uid = args.uid
local reservation, node = reservation_of(uid)
if not reservation or reservation.id ~= args.id or reservation.state ~= 'revoking' then
  return 0
end
unbook(uid, node)
local attempts = redis.call('HINCRBY', POD .. uid, 'attempts', 1)
local backoff_ms = math.min(1000 * 2 ^ (attempts - 1), args.max_backoff_ms)
redis.call('HDEL', POD .. uid, 'node')
redis.call('HSET', POD .. uid, 'notBefore', now_ms() + backoff_ms)
set_reason(uid, args.reason)
revise(uid)
return 1
