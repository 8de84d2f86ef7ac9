"""Replay the openb trace, and print what was placed, how fast, and each service's peak memory.

Usage: TRACES=FOLDER python -m benchmarks.trace [POD_LIST]
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from tests.support.replays import NODE_LIST, TRACES, replay

if __name__ == "__main__":
    pods = TRACES / f"openb_pod_list_{sys.argv[1] if sys.argv[1:] else 'default'}.csv"
    with tempfile.TemporaryDirectory() as folder:
        result = asyncio.run(replay(Path(folder), NODE_LIST, pods))
    print(json.dumps(result, indent=2))
    sys.exit(any(result["faults"].values()))
