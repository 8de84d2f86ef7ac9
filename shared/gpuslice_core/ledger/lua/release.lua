-- Free a revoking reservation. The caller has fenced its pod and seen it unbound.

require_trust()

local uid = args.uid
local reservation, node = reservation_of(uid)
if not reservation or reservation.id ~= args.id or reservation.state ~= 'revoking' then
  return 0
end
back_off(uid, node, args.max_backoff_ms)
set_reason(uid, args.reason)
return 1
