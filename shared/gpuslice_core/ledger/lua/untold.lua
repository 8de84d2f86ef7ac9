-- The waiting pods whose reason is not yet the one in their status.

require_trust()

local uids = {}
for _, uid in ipairs(redis.call('SMEMBERS', UNBOUND)) do
  local reason, told, node = fields(POD .. uid, 'reason', 'told', 'node')
  if reason and reason ~= told and not node then
    uids[#uids + 1] = uid
  end
end
return uids
