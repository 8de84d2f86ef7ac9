-- Turn a kube-lane pod's hold on this node into a reservation, for the binder to bind.

require_trust()

local reservation, node = reservation_of(args.uid)
if reservation and reservation.state == 'held' and node == args.node then
  redis.call('ZREM', HOLDS, args.uid)
  order_binding(args.uid, node)
end
