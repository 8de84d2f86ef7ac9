-- For each of `uids`, its reservation with all that a Binding needs, or nil.

require_trust()

local now = now_ms()
local function describe(uid)
  local reservation, node = reservation_of(uid)
  local pod, resource_version, since = fields(POD .. uid, 'pod', 'resourceVersion', 'since')
  return reservation and reservation.state ~= 'held' and pod and {
    reservation.id, reservation.state, node, redis.call('HGET', NODE .. node, 'node'),
    pod, resource_version, redis.call('HGET', NODE .. node, 'pod:' .. uid),
    now - (tonumber(since) or now),
  } or false
end

local reply = {}
for i, uid in ipairs(args.uids) do
  reply[i] = describe(uid)
end
return reply
