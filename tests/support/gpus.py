"""Fake GPUs: the one thing that the tests fake."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from services.limiter.build import headers

LIMITER = Path(__file__).parents[2] / "build/limiter"
CONTEXT_MIB = 300  # As in driver.h.


def build(source, library, *more, compiler=("cc",)):
    """As with the real ones, a call from one of its functions to another stays inside it."""
    flags = ["-shared", "-fPIC", "-w", f"-Wl,-Bsymbolic,-soname,{library.name}", *more]
    subprocess.run(
        [*compiler, *flags, "-o", library, Path(__file__).with_name(source), "-ldl"], check=True
    )


def build_cuda(folder, *more, **how):
    build("cuda.c", folder / "libcuda.so.1", "-isystem", headers(), *more, **how)


def install_nvidia_ctk(folder):
    folder.mkdir(parents=True)
    stand_in = Path(__file__).with_name("nvidia_ctk.py")
    (folder / "nvidia-ctk").write_text(f'#!/bin/sh\nexec {sys.executable} -S {stand_in} "$@"\n')
    (folder / "nvidia-ctk").chmod(0o755)


class Gpus:
    UUID = "GPU-{}"

    def __init__(self, folder):
        self.folder, self._state = folder, folder / "nvml.txt"
        self.env = {"LD_LIBRARY_PATH": str(folder), "FAKE_NVML": str(self._state)}
        build("nvml.c", folder / "libnvidia-ml.so.1")
        self.reset()

    def reset(self, *cards):
        self._more = []
        self.set_cards(*cards)

    def set_cards(self, *cards):
        """Each is a size in GiB, or a dict of `total`, `reserved`, `mode` and `model`."""
        usual = {"total": 16384, "reserved": 0, "mode": "ok", "model": "Tesla T4"}
        self._cards = [
            "card {0} {total} {reserved} {mode} {model}".format(
                self.UUID.format(index),
                **usual | (card if isinstance(card, dict) else {"total": card * 1024}),
            )
            for index, card in enumerate(cards)
        ]
        self._write()

    def report(self, *words):
        self._more.append(" ".join(map(str, words)))
        self._write()

    def withdraw(self, *words):
        """Takes back the reports that start with these words."""
        start = " ".join(map(str, words))
        self._more = [line for line in self._more if not f"{line} ".startswith(f"{start} ")]
        self._write()

    def hang(self):
        """Every call blocks, on opening a pipe that nobody writes."""
        os.mkfifo(pipe := self._state.with_suffix(".pipe"))
        pipe.replace(self._state)

    def _write(self):
        draft = self._state.with_suffix(".new")
        draft.write_text("".join(f"{line}\n" for line in self._cards + self._more))
        draft.replace(self._state)


class CudaGpus(Gpus):
    """Adds libcuda, and a `root` with the cards' files in dev and proc."""

    UUID = "GPU-{:08x}-00ab-4000-8000-0123456789ab"  # CUDA's are 16 bytes, and may hold a zero.

    def __init__(self, folder):
        self.root, self.contexts = folder / "root", folder / "contexts"
        super().__init__(folder)
        self.env["FAKE_CUDA"] = str(self.contexts)
        build_cuda(folder)

    def reset(self, *cards):
        super().reset(*cards)
        self.contexts.write_bytes(bytes(2**15))
        shutil.rmtree(self.root, ignore_errors=True)
        for index in range(len(cards)):
            self.write(f"dev/nvidia{index ^ 1}", "")
            self.set_kernel_minor(index, index ^ 1)

    def set_kernel_minor(self, index, minor):
        page = f"proc/driver/nvidia/gpus/0000:{index + 1:02x}:00.0/information"
        self.write(page, f"Model: \t\t Tesla T4\nDevice Minor: \t {minor}\n")

    def add_operator(self):
        """The GPU Operator's toolkit and driver."""
        install_nvidia_ctk(self.root / "usr/local/nvidia/toolkit")
        self.write("run/nvidia/driver/usr/lib64/libnvidia-ml.so.1", "")

    def set_pid_namespace(self, number):
        (self.root / "proc/self/ns").mkdir(parents=True)
        (self.root / "proc/self/ns/pid").symlink_to(f"pid:[{number}]")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
