-- The waiting pods whose reason is not yet the one in their status, or that are to be woken.

require_trust()

local uids = {}
for _, uid in ipairs(redis.call('SMEMBERS', UNBOUND)) do
  local reason, told, node, wake, woken = fields(POD .. uid, 'reason', 'told', 'node', 'wake', 'woken')
  if (reason and reason ~= told and not node) or (wake and wake ~= woken and node) then
    uids[#uids + 1] = uid
  end
end
return uids
