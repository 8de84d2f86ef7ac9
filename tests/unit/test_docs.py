import re

from gpuslice.allocator.gauges import PER_CARD
from gpuslice.allocator.team_gauges import OVERSUBSCRIBED, PER_POOL, PER_TEAM
from gpuslice.cli import main
from gpuslice_core.bus import streams
from gpuslice_core.ledger import keys
from tests.support import flags, manual
from tests.support.world import ROOT

PAGES = [ROOT / page for page in manual.PAGES]


def test_the_page_of_flags_is_current():
    assert (ROOT / "docs/flags.md").read_text() == flags.page(), "run: make docs"


def test_every_key_and_stream_is_described():
    names = {v for v in (vars(keys) | vars(streams)).values() if str(v).startswith(keys.PREFIX)}
    described = re.findall(r"^\| `(gpuslice:[-a-z:]+)", (ROOT / "docs/state.md").read_text(), re.M)
    assert set(described) == names - {keys.PREFIX}


def test_every_metric_is_described():
    sources = [*(ROOT / "services").rglob("*.py"), *(ROOT / "shared").rglob("*.py")]
    declared = {
        name + "_total" * (kind == "Counter")
        for source in sources
        for kind, name in re.findall(r'(\w+)\(\s*"(gpuslice_\w+)",', source.read_text())
    }
    declared |= {*PER_CARD, *PER_POOL, *PER_TEAM, OVERSUBSCRIBED}
    reference = (ROOT / "docs/reference.md").read_text()
    assert set(re.findall(r"^\| `(gpuslice_\w+)`", reference, re.M)) == declared


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^-\w ]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    table = manual.PAGES["README.md"].partition("## Docs")[2]
    migrating = manual.PAGES["docs/migrate/README.md"]
    linked = {*re.findall(r"\]\(([^)#]+)", table), "README.md"}
    linked |= {f"docs/migrate/{name}" for name in re.findall(r"\]\(([^)#]+)", migrating)}
    assert manual.PAGES.keys() <= linked


def test_every_command_that_a_local_cluster_cannot_run_is_taken_by_another_test():
    left = [command.text for command in manual.ALL if command not in manual.taken()]
    assert [text for text in left if not text.startswith(manual.LOCAL)] == []


def test_commands_in_running_text_have_such_flags():
    named = [span for text in manual.PAGES.values() for span in re.findall(r"`(.+?)`", text)]
    for text in named:
        if found := re.match(r"(?:\S*/)?gpuslice ([a-z][-a-z]*)( set)?(.*)", text):
            command = main.commands[found[1]]
            command = command.commands["set"] if found[2] else command
            known = {flag for parameter in command.params for flag in parameter.opts}
            assert set(re.findall(r" (--?[a-z][-a-z]*)", found[3])) <= known, text
