"""A Redis primary, a replica and three Sentinels, all real, on loopback."""

import redis.asyncio

from gpuslice.local.ports import free_port
from tests.support.world import eventually


class Sentinels:
    def __init__(self, cluster, *, password="", tls=None):
        self.cluster, self.password, self.tls = cluster, password, tls
        self.data_ports = [free_port(), free_port()]
        self.ports = [free_port() for _ in range(3)]

    @property
    def addresses(self):
        return " ".join(f"127.0.0.1:{port}" for port in self.ports)

    async def start(self):
        primary, replica = self.data_ports
        self._run(primary)
        self._run(replica, f"replicaof 127.0.0.1 {primary}")
        await eventually(lambda: self._replicating(replica))
        for port in self.ports:
            self._run(
                port,
                f"sentinel monitor mymaster 127.0.0.1 {primary} 2",
                "sentinel down-after-milliseconds mymaster 1000",
                "sentinel failover-timeout mymaster 3000",
                *[f"sentinel auth-pass mymaster {self.password}"] * bool(self.password),
                program="redis-sentinel",
            )
        await self.settled()

    def process(self, port):
        return self.cluster.processes[f"redis-{port}"]

    async def ask(self, port, *command):
        tls = {"ssl_ca_certs": str(self.tls.certificate)} if self.tls else {}
        url = f"redis{'s' * bool(tls)}://127.0.0.1:{port}"
        async with redis.asyncio.Redis.from_url(
            url, password=self.password or None, protocol=2, decode_responses=True, **tls
        ) as client:
            try:
                return await client.execute_command(*command)
            except (redis.RedisError, OSError) as error:
                raise AssertionError(f"port {port}: {error}") from None

    async def primary(self):
        return int(
            (await self.ask(self.ports[0], "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "mymaster"))[1]
        )

    async def settled(self):
        """Until the Sentinels could fail over."""

        async def check():
            (replica,) = set(self.data_ports) - {await self.primary()}
            for port in self.ports:
                await self.ask(port, "SENTINEL", "CKQUORUM", "mymaster")
                known = await self.ask(port, "SENTINEL", "REPLICAS", "mymaster")
                assert any({str(replica), "slave", "ok"} <= set(fields) for fields in known)
            return await self._replicating(replica)

        await eventually(check, timeout=90)

    async def fail_over(self):
        """Kill the primary. It comes back as a replica: two live primaries are not supported."""
        old = await self.primary()
        self.process(old).kill()

        async def promoted():
            return (new := await self.primary()) != old and new

        self._run(old, f"replicaof 127.0.0.1 {await eventually(promoted, timeout=90)}")

    async def depose(self):
        """Fail over from a primary that lives on, and that the Sentinels cannot demote."""
        old = await self.primary()
        await self.ask(old, "ACL", "SETUSER", "default", "-slaveof", "-replicaof")
        await eventually(lambda: self.ask(self.ports[0], "SENTINEL", "FAILOVER", "mymaster"))
        (new,) = set(self.data_ports) - {old}
        return new

    async def _replicating(self, port):
        return (await self.ask(port, "INFO", "replication")).get("master_link_status") == "up"

    def _run(self, port, *more, program="redis-server"):
        lines = ["bind 127.0.0.1", f"dir {self.cluster.data}", f"port {0 if self.tls else port}"]
        if program == "redis-server":
            lines += ['save ""', f"dbfilename {port}.rdb", "repl-diskless-sync-delay 0"]
            lines += [f"masterauth {self.password}"] * bool(self.password)
        lines += [f"requirepass {self.password}"] * bool(self.password)
        if self.tls:
            lines += [f"tls-port {port}", "tls-replication yes", "tls-auth-clients no"]
            lines += [f"tls-{kind}-file {self.tls.certificate}" for kind in ("cert", "ca-cert")]
            lines += [f"tls-key-file {self.tls.key}"]
        config = self.cluster.data / f"{port}.conf"
        config.write_text("\n".join([*lines, *more, ""]))
        self.cluster.run(f"redis-{port}", program, [str(config)])
