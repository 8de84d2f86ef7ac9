"""A stand-in for `nvidia-ctk cdi generate`, on the cards of the stand-in NVML.

As the real one, it needs NVML under the driver root, names each card by its index and by its UUID,
and gives containers the device files below that root.
"""

import argparse
import json
import os
import sys
from pathlib import Path

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("group", choices=["cdi"])
parser.add_argument("command", choices=["generate"])
parser.add_argument("--driver-root", type=Path, default="/")
parser.add_argument("--output", type=Path, required=True)
flags = parser.parse_args()

library = next(flags.driver_root.glob("usr/lib*/**/libnvidia-ml.so.1"), None)
if not library:
    sys.exit("failed to locate libnvidia-ml.so.1")
lines = [line.split() for line in Path(os.environ["FAKE_NVML"]).read_text().splitlines()]
quirks = {words[1] for words in lines if words[0] == "quirk"}


def nodes(name):
    return [{"path": f"/dev/nvidia{name}", "hostPath": f"{flags.driver_root}/dev/nvidia{name}"}]


devices = []
for index, uuid in enumerate(words[1] for words in lines if words[0] == "card"):
    edits = {"deviceNodes": nodes(index if "cdi-index-for-minor" in quirks else index ^ 1)}
    names = [str(index)] if "cdi-without-uuids" in quirks else [str(index), uuid]
    devices += [{"name": name, "containerEdits": edits} for name in names]
mount = {"hostPath": str(library.parent), "containerPath": "/driver", "options": ["bind", "ro"]}
spec = {
    "cdiVersion": "0.5.0",
    "kind": "nvidia.com/gpu",
    "devices": devices,
    "containerEdits": {"deviceNodes": nodes("ctl"), "mounts": [mount]},
}
flags.output.write_text(json.dumps(spec))  # JSON is YAML too.
