"""Whether Redis is fit to hold the ledger."""

from collections.abc import Iterator

from gpuslice.doctor.finding import Finding, Level
from gpuslice_core.ledger import keys
from gpuslice_core.ledger.facts import Facts

_NEARLY_FULL_PERCENT = 80


def judge(facts: Facts | None, installed: bool) -> Iterator[Finding]:
    if facts is None:
        if installed:
            yield Finding(
                "redis",
                "warning",
                "Not checked: no service could be asked about it.",
                "Pass --redis-url. For the bundled Redis, port-forward to svc/redis, and set "
                "GPUSLICE_REDIS_PASSWORD from the Secret redis.",
            )
        return
    if facts.problem:
        fix = "Check the address, TLS, the password and the user's ACL."
        yield Finding("redis", "error", facts.problem, fix)
        return
    yield from list(_faults(facts)) or [
        Finding("redis", "ok", f"{facts.version} at {facts.address}, policy {facts.policy}.")
    ]
    if facts.cluster or facts.major < 7:
        return
    if not facts.distrust:
        yield Finding("ledger", "ok", f"Format {keys.FORMAT}, and trusted.")
    elif facts.format not in ("", keys.FORMAT):
        fix = "Finish the rollout, or use the doctor of the release that is installed."
        yield Finding("ledger", "error", facts.distrust, fix)
    else:
        fix = "A ready watcher builds it within seconds."
        yield Finding("ledger", "error" if installed else "warning", facts.distrust, fix)


def _faults(facts: Facts) -> Iterator[Finding]:
    if facts.major < 7:
        yield Finding("redis", "error", f"{facts.version} is too old.", "Use Redis 7, or Valkey.")
    if facts.cluster:
        yield Finding("redis", "error", "It is a Redis Cluster.", "Use a single primary.")
    if facts.policy.startswith("allkeys"):
        yield Finding(
            "redis",
            "error" if facts.max_memory else "warning",
            f"With a maxmemory, its policy {facts.policy} can evict bookings.",
            "Run: redis-cli CONFIG SET maxmemory-policy noeviction",
        )
    percent = 100 * facts.used_memory // facts.max_memory if facts.max_memory else 0
    if percent >= _NEARLY_FULL_PERCENT:
        level: Level = "error" if percent >= keys.FULL_PERCENT else "warning"
        yield Finding("redis", level, f"It uses {percent}% of its maxmemory.", "Raise maxmemory.")
