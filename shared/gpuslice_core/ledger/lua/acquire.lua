-- Take the lease if it is free: never granted on this process, not renewed in time, or held under
-- the caller's own earlier token. Returns whether it was taken.

require_room_without_eviction()

local process, now = this_process(), now_ms()
local token, granted_on, renewed = fields(LEASE, 'token', 'process', 'renewed')
local age = math.abs(now - (tonumber(renewed) or 0))
if token and token ~= args.previous and granted_on == process and age < args.term_ms then
  return 0
end
redis.call('DEL', LEASE)
redis.call('HSET', LEASE, 'token', args.token, 'process', process, 'renewed', now,
  'holder', args.holder)
return 1
