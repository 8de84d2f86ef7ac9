-- Renew the lease. Returns the epoch, or nil if the ledger is not trusted.

require_lease()
return (trust())
