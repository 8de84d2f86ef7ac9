"""What a child runs. It answers each line of JSON with one, and ends when its input does."""

import json
import select
import sys
from collections.abc import Callable

from hardware.cuda import Cuda
from hardware.outcome import Failed


def serve() -> None:
    cuda = Cuda()
    orders: dict[str, Callable[..., object]] = {
        "devices": cuda.devices,
        "open": cuda.open,
        "take": cuda.take,
        "work": cuda.spin,
        "idle": lambda: None,
    }
    for line in sys.stdin:
        order, *args = json.loads(line)
        print(json.dumps({"value": orders[order](*args)}), flush=True)
        while order == "work" and not select.select([sys.stdin], [], [], 0)[0]:
            cuda.spin()


if __name__ == "__main__":
    try:
        serve()
    except Failed as failure:
        print(json.dumps({"error": str(failure)}), flush=True)
