-- Withdraw trust, and delete one page of the ledger's keys. Returns the next cursor.

require_lease()
redis.call('DEL', META)
redis.call('HSET', META, 'format', FORMAT)
local page = redis.call('SCAN', args.cursor, 'MATCH', PREFIX .. '*', 'COUNT', 2000)
for _, key in ipairs(page[2]) do
  if key ~= META and key ~= LEASE then
    redis.call('UNLINK', key)
  end
end
return page[1]
