import pytest

from tests.guards import GUARDS, ROOT


@pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.test)
def test_make_guards_can_still_find_the_guard(guard):
    assert (ROOT / guard.file).read_text().count(guard.text) == 1
