"""Does the CDI spec that the manual has the toolkit write name each card, as the agent needs?"""

import json
import os
import shutil
import subprocess
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

from hardware.machine import Machine
from hardware.outcome import Failed, Figures, NotRun, expect

# The GPU Operator's, below the machine's root.
_TOOLKIT, _DRIVER = "usr/local/nvidia/toolkit", "run/nvidia/driver"


def check(machine: Machine, figures: Figures) -> None:
    spec = _generate(machine)
    devices = {device["name"]: device["containerEdits"] for device in spec["devices"]}
    figures["cdi_version"], figures["devices"] = spec["cdiVersion"], len(devices)
    for card in (card for card in machine.cards if not card.mig()):
        expect(card.uuid() in devices, f"the spec does not name card {card.index} by its UUID")
        nodes = {PurePath(node["path"]).name for node in devices[card.uuid()]["deviceNodes"]}
        given = sorted(name for name in nodes if name.removeprefix("nvidia").isdecimal())
        expect(given == [f"nvidia{card.minor()}"], f"card {card.index} would be given {given}")


def _generate(machine: Machine) -> Any:
    """Into a folder of our own, which no runtime reads."""
    folders = os.pathsep.join([str(machine.root / _TOOLKIT), *os.get_exec_path()])
    if not (program := shutil.which("nvidia-ctk", path=folders)):
        raise NotRun("there is no nvidia-ctk")
    with TemporaryDirectory() as folder:
        output, driver = Path(folder, "nvidia.json"), machine.root / _DRIVER
        command = [program, "cdi", "generate", f"--output={output}"]
        command += [f"--driver-root={driver}"] * (driver / "usr").is_dir()
        try:
            done = subprocess.run(command, stdout=subprocess.DEVNULL, timeout=machine.timeout)
        except subprocess.TimeoutExpired:
            raise Failed("nvidia-ctk did not end") from None
        expect(done.returncode == 0, f"nvidia-ctk ended with status {done.returncode}")
        return json.loads(output.read_bytes())
