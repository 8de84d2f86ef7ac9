-- Mark a reservation as revoking, so that no binder starts another Binding for it.

require_trust()

local reservation, node = reservation_of(args.uid)
if not reservation or reservation.id ~= args.id then
  return 0
end
reservation.state = 'revoking'
redis.call('HSET', NODE .. node, 'reservation:' .. args.uid, cjson.encode(reservation))
return 1
