-- Commit an allocator's plan. Each node is a compare-and-set of its own.
-- Returns the new version of each node that is now exactly as planned, and the UIDs reserved.

require_trust()

local versions, reserved, displaced, now = {}, {}, {}, now_ms()
local current = {}

local function reserve(uid, node, booking)
  redis.call('HSET', NODE .. node, 'pod:' .. uid, booking)
  redis.call('HSET', POD .. uid, 'node', node)
  redis.call('HSET', POD_NODES, uid, node)
  if redis.call('HEXISTS', POD .. uid, 'lane') == 0 then
    order_binding(uid, node)
  else -- Only kube-scheduler may order this pod's Binding.
    local id = fresh_id()
    redis.call('HSET', NODE .. node, 'reservation:' .. uid, cjson.encode({id = id, state = 'held'}))
    redis.call('ZADD', HOLDS, now + args.hold_ms, uid)
    if args.wake then
      redis.call('HSET', POD .. uid, 'wake', id)
      announce(WAKES, 'pod', uid, {wake = id})
    end
  end
  announce(EVENTS, 'pod', uid, {state = 'reserved'})
  reserved[#reserved + 1] = uid
end

-- Pods come in the order in which they were decided, and go to the binder in that order.
for node, version in pairs(args.versions) do
  current[node] = redis.call('HGET', NODE .. node, 'version') == version
end
local changed, inexact = {}, {}
for _, placement in ipairs(args.placements) do
  local uid, node, booking = unpack(placement)
  if current[node] and is_waiting(uid) then
    reserve(uid, node, booking)
    changed[node] = true
    displaced[#displaced + 1] = redis.call('HGET', POD .. uid, 'earmark') or nil
  else
    inexact[node] = true
  end
end

for _, item in ipairs(args.earmarks) do
  local node, uid, earmark = unpack(item)
  if current[node] and not uid then
    changed[node] = lift_earmark(node) or changed[node]
  elseif current[node] and is_waiting(uid) and redis.call('HEXISTS', POD .. uid, 'earmark') == 0
      and redis.call('HSETNX', NODE .. node, 'earmark', earmark) == 1 then
    redis.call('HSET', POD .. uid, 'earmark', node)
    changed[node] = true
  end
  inexact[node] = true
end
for _, node in ipairs(displaced) do
  changed[node], inexact[node] = lift_earmark(node) or changed[node], true
end

for node in pairs(changed) do
  local version = touch(node)
  if not inexact[node] then
    versions[#versions + 1] = node
    versions[#versions + 1] = version
  end
end

for uid, reason in pairs(args.reasons) do
  if is_waiting(uid) then
    set_reason(uid, reason)
  end
end
return {versions, reserved}
