-- For an allocator to check its copy: each node's version, and each waiting pod's revision.

local epoch, versions, waiting = require_trust(), {}, {}
for _, node in ipairs(redis.call('SMEMBERS', NODES)) do
  versions[#versions + 1] = node
  versions[#versions + 1] = redis.call('HGET', NODE .. node, 'version') or ''
end
for _, uid in ipairs(redis.call('SMEMBERS', UNBOUND)) do
  if redis.call('HEXISTS', POD .. uid, 'node') == 0 then
    waiting[#waiting + 1] = uid
    waiting[#waiting + 1] = redis.call('HGET', POD .. uid, 'revision') or ''
  end
end
return {epoch, versions, waiting}
