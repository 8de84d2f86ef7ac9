-- For an allocator to check its copy: every node with its version, and every waiting pod.

local epoch, versions, waiting = require_trust(), {}, {}
for _, node in ipairs(redis.call('SMEMBERS', NODES)) do
  versions[#versions + 1] = node
  versions[#versions + 1] = redis.call('HGET', NODE .. node, 'version') or ''
end
for _, uid in ipairs(redis.call('SMEMBERS', UNBOUND)) do
  if redis.call('HEXISTS', POD .. uid, 'node') == 0 then
    waiting[#waiting + 1] = uid
  end
end
return {epoch, versions, waiting}
