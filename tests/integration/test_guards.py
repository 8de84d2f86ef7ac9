"""A few of `make guards`, so that the command itself cannot rot."""

import pytest

from tests.guards import GUARDS, fails_without

SOME = ("one_loses_and_reloads", "read_before_the_ledger", "restored_snapshot_is_not")


@pytest.mark.parametrize("name", SOME)
def test_without_the_guard_its_test_fails(programs, name):
    (guard,) = (each for each in GUARDS if each.test == name)
    assert name in fails_without(guard)
