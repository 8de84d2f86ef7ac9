-- For each UID, its reservation with all that a Binding needs, or nil.

require_trust()

local reply = {}
for i, uid in ipairs(args.uids) do
  local reservation, node = reservation_of(uid)
  local pod, resource_version = fields(POD .. uid, 'pod', 'resourceVersion')
  reply[i] = reservation and reservation.state ~= 'held' and pod and {
    reservation.id, reservation.state, node, redis.call('HGET', NODE .. node, 'node'),
    pod, resource_version, redis.call('HGET', NODE .. node, 'pod:' .. uid),
  } or false
end
return reply
