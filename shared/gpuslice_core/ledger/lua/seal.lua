-- Declare the rebuilt ledger trusted, on this process alone.

require_lease()
redis.call('HSET', META, 'format', FORMAT, 'process', this_process(), 'epoch', fresh_id())
