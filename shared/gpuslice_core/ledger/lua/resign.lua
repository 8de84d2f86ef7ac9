if fields(LEASE, 'token') == args.token then
  redis.call('DEL', LEASE)
end
