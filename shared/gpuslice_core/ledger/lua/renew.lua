-- Renew the lease. Returns the epoch, or nil if the ledger is not trusted.

require_lease()

-- Our keys have no expiry, so the volatile-* policies leave them alone.
local memory = redis.call('INFO', 'memory')
local policy = string.match(memory, 'maxmemory_policy:(allkeys%S*)')
if policy and not string.find(memory, '\nmaxmemory:0\r', 1, true) then
  distrust()
  refuse('Redis may evict bookings: its maxmemory-policy is ' .. policy .. '. Set it to noeviction.')
end
return (trust())
