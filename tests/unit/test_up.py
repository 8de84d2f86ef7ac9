import pytest

from gpuslice.cli.local import scheduler_hint
from gpuslice.local import binaries
from gpuslice_core.errors import InputError


@pytest.mark.parametrize(
    ("running", "hint"),
    [
        ({"allocator", "webhook"}, "Pods without a GPU need `schedulerName: gpuslice`."),
        ({"allocator", "webhook", "kube-scheduler"}, "No pod needs a schedulerName"),
        ({"allocator", "kube-scheduler"}, "Pods with a GPU need `schedulerName: gpuslice`."),
        ({"allocator"}, "All pods need `schedulerName: gpuslice`."),
        (set(), "Start gpuslice's services yourself."),
    ],
)
def test_the_hint_about_schedulers_follows_what_runs(running, hint):
    assert hint in scheduler_hint(running)


async def test_a_cache_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(InputError, match=r"Cannot write .*/file/gpuslice/.*XDG_CACHE_HOME"):
        await binaries.find()
