"""Running commands under a deadline, and keeping their output whatever becomes of them."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from shutil import which
from typing import IO

_ROOT = Path(__file__).resolve().parents[2]
GRACE_SECONDS = 3


@dataclass(frozen=True)
class Stage:
    name: str
    problem: str | None
    """Why it failed, or None if it passed."""
    seconds: float = 0.0
    output: str = ""


def run(
    commands: Mapping[str, Sequence[str]],
    limit: float,
    env: Mapping[str, str],
    grace: float = GRACE_SECONDS,
) -> Iterator[Stage]:
    """Run `commands` side by side in the checkout, and yield each one's stage as it ends.

    After `limit` seconds they are interrupted, so that pytest prints what it found and Python
    prints where it was. After `grace` more seconds they are killed.
    """
    start = time.monotonic()
    with ExitStack() as stack:
        running = {}
        for name, command in commands.items():
            if limit <= 0:
                yield Stage(name, "not run: out of time")
            elif not which(command[0]):
                yield Stage(name, f"not run: {command[0]} is not on PATH")
            else:
                running[name] = _start(command, env, stack)

        late = False
        while running:
            time.sleep(0.1)
            seconds = time.monotonic() - start
            for name, (process, log) in list(running.items()):
                if process.poll() is not None:
                    del running[name]
                    log.seek(0)
                    problem = _problem(process.returncode, limit if late else None)
                    yield Stage(name, problem, seconds, log.read().decode(errors="replace"))
                elif seconds > limit + grace:
                    _signal(process, signal.SIGKILL)
                elif seconds > limit and not late:
                    _signal(process, signal.SIGINT)
            late = seconds > limit


def _start(
    command: Sequence[str], env: Mapping[str, str], stack: ExitStack
) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (the stack closes it)
    process = subprocess.Popen(
        command,
        cwd=_ROOT,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=subprocess.STDOUT,
        process_group=0,  # So that its own children can be ended with it.
    )
    stack.callback(_signal, process, signal.SIGKILL)
    return process, log


def _signal(process: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a zombie.
        os.killpg(process.pid, number)


def _problem(status: int, missed_deadline: float | None) -> str | None:
    if missed_deadline is not None:
        return f"stopped at its deadline of {missed_deadline:.0f} s"
    return f"failed with status {status}" if status else None
