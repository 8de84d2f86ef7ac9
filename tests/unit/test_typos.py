import pytest

from gpuslice_core.model import names
from gpuslice_core.model.typos import typos


@pytest.mark.parametrize(
    ("key", "text", "warning"),
    [
        ("movable", "yes", "is 'yes'. Write true or false."),
        ("hard-limits", "none", "Write off or memory or all."),
        ("idle-after", "soon", "is ignored. 'soon' is not a length of time"),
        ("wieght", "2", "Did you mean gpuslice.io/weight?"),
    ],
)
def test_a_typo_is_named(key, text, warning):
    (one,) = typos({names.PREFIX + key: text}, names.ON_NAMESPACES)
    assert warning in one


def test_what_is_read_as_meant_is_no_typo():
    given = {names.MOVABLE: " True", names.HARD_LIMITS: "off", names.IDLE_AFTER: "4h", "limit": ""}
    assert not list(typos(given, names.ON_NAMESPACES))


def test_what_gpuslice_itself_writes_on_a_pod_is_no_typo():
    own = names.ASSIGNMENT, names.ORIGINAL, names.EXACT_SHARES, names.WOKEN, names.MOVE_TO
    assert [*typos(dict.fromkeys(own, "x"), names.WRITTEN_BY_USERS)] == []
