-- Keep a hold for `hold_ms` from now. With 0, give it up.

require_trust()

if redis.call('ZSCORE', HOLDS, args.uid) then
  if args.hold_ms == 0 then
    drop_hold(args.uid)
  else
    redis.call('ZADD', HOLDS, now_ms() + args.hold_ms, args.uid)
  end
end
