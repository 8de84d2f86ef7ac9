-- Apply what the watcher saw on the API server. Each change is {name, arguments...}.

require_lease()

local function ask_for_cleanup(node, why)
  announce(CLEANUP, 'node', node, {why = why})
end

local function note_if_vanished(node)
  if redis.call('HEXISTS', NODE .. node, 'node') == 0 and redis.call('EXISTS', NODE .. node) == 1 then
    redis.call('ZADD', VANISHED, 'NX', now_ms(), node)
    ask_for_cleanup(node, 'vanished')
  end
end

local function forget_unbound(uid)
  local earmarked = redis.call('HGET', POD .. uid, 'earmark')
  if earmarked and lift_earmark(earmarked) then
    touch(earmarked)
  end
  local waited = is_waiting(uid)
  redis.call('DEL', POD .. uid)
  redis.call('SREM', UNBOUND, uid)
  if waited then
    announce(EVENTS, 'pod', uid, {state = 'gone'})
  end
end

-- The pod is on this node for good. A reservation on another one was overtaken.
local function settle(uid, node)
  forget_unbound(uid)
  local booked_on = redis.call('HGET', POD_NODES, uid)
  if booked_on and booked_on ~= node then
    unbook(uid, booked_on)
  end
  end_reservation(uid, node)
  redis.call('HSET', POD_NODES, uid, node)
end

local apply = {}

function apply.node(name, record, out_of_service)
  if redis.call('EXISTS', NODE .. name) < redis.call('SISMEMBER', NODES, name) then
    distrust() -- Somebody deleted the hash, and its bookings with it.
  end
  redis.call('ZREM', VANISHED, name)
  if redis.call('HGET', NODE .. name, 'node') ~= record then
    redis.call('HSET', NODE .. name, 'node', record)
    touch(name)
  end
  if not out_of_service then
    redis.call('SREM', OUT_OF_SERVICE, name)
  elseif redis.call('SADD', OUT_OF_SERVICE, name) == 1 then
    ask_for_cleanup(name, 'out of service')
  end
end

-- Bookings stay: their pods still exist, and the node may come back.
function apply.node_gone(name)
  redis.call('SREM', OUT_OF_SERVICE, name)
  if redis.call('HDEL', NODE .. name, 'node') == 1 then
    lift_earmark(name)
    touch(name)
    note_if_vanished(name)
  end
end

function apply.namespace(name, labels)
  if redis.call('HGET', NAMESPACES, name) ~= labels then
    redis.call('HSET', NAMESPACES, name, labels)
    announce(EVENTS, 'namespace', name, {state = 'changed'})
  end
end

function apply.namespace_gone(name)
  redis.call('HDEL', NAMESPACES, name)
end

-- `record` is false for a pod that no Binding can bind: it is gated, or being deleted.
-- `woken` is false for a pod of the stream lane.
function apply.unbound(uid, record, resource_version, told, woken)
  local reservation, node = reservation_of(uid)
  if node and not reservation then
    -- Pods never lose their node, so this news is older than what we hold. A list cannot be,
    -- unless etcd was restored from a backup.
    if args.listed then
      distrust()
    end
    return
  end
  if not record then
    forget_unbound(uid)
    if node then
      unbook(uid, node)
    end
    return
  end
  local key = POD .. uid
  local before = redis.call('HGET', key, 'pod')
  redis.call('HSET', key, 'pod', record, 'resourceVersion', resource_version, 'told', told)
  redis.call('SADD', UNBOUND, uid)
  if woken then
    redis.call('HSET', key, 'lane', 'kube', 'woken', woken)
    if not before and told == '' then -- One that was refused before a rebuild joins the line.
      redis.call('HSET', key, 'parked', 1)
    end
  end
  if not before then
    redis.call('HSET', key, 'arrival', redis.call('HINCRBY', META, 'arrivals', 1), 'since', now_ms())
  end
  if before ~= record then
    revise(uid)
  end
end

function apply.bound(uid, node, booking, terminating)
  settle(uid, node)
  if redis.call('HGET', NODE .. node, 'pod:' .. uid) ~= booking then
    redis.call('HSET', NODE .. node, 'pod:' .. uid, booking)
    redis.call('HDEL', NODE .. node, 'finished:' .. uid)
    touch(node)
    note_if_vanished(node)
  end
  if terminating and redis.call('SISMEMBER', OUT_OF_SERVICE, node) == 1 then
    ask_for_cleanup(node, 'out of service')
  end
end

-- A finished pod holds nothing, but gc must still find it if its node vanishes.
function apply.finished(uid, node, name)
  settle(uid, node)
  local key = NODE .. node
  if redis.call('HSET', key, 'finished:' .. uid, name) == 1 then
    if redis.call('HDEL', key, 'pod:' .. uid) == 1 or redis.call('HEXISTS', key, 'version') == 0 then
      touch(node)
    end
    note_if_vanished(node)
  end
end

function apply.gone(uid)
  forget_unbound(uid)
  local node = redis.call('HGET', POD_NODES, uid)
  if node then
    unbook(uid, node)
  end
end

for _, change in ipairs(args.changes) do
  apply[change[1]](unpack(change, 2))
end
