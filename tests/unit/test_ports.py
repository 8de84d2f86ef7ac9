import subprocess
import sys

from gpuslice.local.ports import free_port

PICK = "from gpuslice.local.ports import free_port; print(*(free_port() for _ in range(500)))"


def test_two_programs_never_get_the_same_port_even_before_anything_listens_on_it():
    ours = {free_port() for _ in range(500)}
    theirs = set(map(int, subprocess.check_output([sys.executable, "-c", PICK]).split()))
    assert (len(ours), len(theirs), ours & theirs) == (500, 500, set())
