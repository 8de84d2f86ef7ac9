"""The programs that a local cluster runs, from conda-forge or from a folder of the user's."""

import fcntl
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuslice_core.errors import InputError, Outage

KUBERNETES = "1.34.3"
_PINNED = ("etcd==3.4.16", "redis-server==8.8.0")
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "redis-server")


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuslice"


async def find(bin_dir: Path | None = None, kubernetes: str = KUBERNETES) -> Path:
    """The folder that holds the programs, downloading them the first time."""
    if bin_dir is None:
        if not re.fullmatch(r"\d+\.\d+\.\d+", kubernetes):
            raise InputError(f"--kubernetes takes a full version, such as {KUBERNETES}.")
        specs = (f"kubernetes-server=={kubernetes}", f"kubernetes-client=={kubernetes}", *_PINNED)
        return await install(f"kubernetes-{kubernetes}", specs)
    if absent := [name for name in PROGRAMS if not os.access(bin_dir / name, os.X_OK)]:
        raise InputError(f"--bin-dir {bin_dir} lacks these programs: {', '.join(absent)}.")
    return bin_dir.resolve()


async def install(name: str, specs: tuple[str, ...]) -> Path:
    prefix = cache_dir() / name
    with unless_done(prefix, "\n".join(specs)) as is_due:
        if is_due:
            await _download(specs, prefix)
    return prefix / "bin"


@contextmanager
def unless_done(folder: Path, recipe: str) -> Iterator[bool]:
    """Whether the work is still to do, by the receipt in `folder`. Other processes wait for it."""
    receipt = folder / "installed.txt"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error.strerror}. Set XDG_CACHE_HOME to another folder."
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if receipt.exists() and receipt.read_text() == recipe:
            yield False
            return
        receipt.unlink(missing_ok=True)
        yield True
        receipt.write_text(recipe)


async def _download(specs: tuple[str, ...], prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise InputError(
            "Downloading the cluster's programs needs the extra `local`: in a checkout, run "
            f"pip install '.[local]'. Or pass --bin-dir, a folder with {', '.join(PROGRAMS)}."
        ) from None
    print(f"Downloading {', '.join(specs)} from conda-forge into {prefix}", file=sys.stderr)
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache_dir() / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=cache_dir() / "packages", show_progress=True
        )
    except Exception as error:  # noqa: BLE001  py-rattler's exceptions share no base class.
        raise Outage(
            f"The download failed: {error}\nIf conda-forge has no build for this machine, pass "
            f"--bin-dir, a folder with {', '.join(PROGRAMS)}."
        ) from None
