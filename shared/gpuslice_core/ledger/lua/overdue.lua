-- The members of a sorted set whose time lies at least `age_ms` back, by Redis's own clock.

require_trust()
return redis.call('ZRANGEBYSCORE', args.key, '-inf', now_ms() - args.age_ms)
