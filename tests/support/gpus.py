"""Fake GPUs: the one thing that the tests fake."""

import os
import subprocess
from pathlib import Path


class Gpus:
    def __init__(self, folder):
        self._state = folder / "nvml.txt"
        self.env = {"LD_LIBRARY_PATH": str(folder), "FAKE_NVML": str(self._state)}
        library, source = folder / "libnvidia-ml.so.1", Path(__file__).with_name("nvml.c")
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
        subprocess.run(["cc", *flags, "-o", library, source, "-ldl"], check=True)
        self.reset()

    def reset(self, *cards):
        self._more = []
        self.set_cards(*cards)

    def set_cards(self, *cards):
        """Each is a size in GiB, or a dict of `total`, `reserved`, `mode` and `model`."""
        usual = {"total": 16384, "reserved": 0, "mode": "ok", "model": "Tesla T4"}
        self._cards = [
            "card GPU-{0} {total} {reserved} {mode} {model}".format(
                index, **usual | (card if isinstance(card, dict) else {"total": card * 1024})
            )
            for index, card in enumerate(cards)
        ]
        self._write()

    def report(self, *words):
        self._more.append(" ".join(map(str, words)))
        self._write()

    def hang(self):
        """Every call blocks, on opening a pipe that nobody writes."""
        os.mkfifo(pipe := self._state.with_suffix(".pipe"))
        pipe.replace(self._state)

    def _write(self):
        draft = self._state.with_suffix(".new")
        draft.write_text("".join(f"{line}\n" for line in self._cards + self._more))
        draft.replace(self._state)
