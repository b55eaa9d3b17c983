"""The trainer's end of one worker process. starcraft_worker.py is the other end, and describes the messages."""

import contextlib
import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path
from typing import IO, Any, cast

PATIENCE = 360.0  # seconds for one request, a launch included: as long as pysc2 waits for the game


class Worker:
    """Takes one request at a time. `send` returns at once, so that several games can work side by side."""

    def __init__(self, map_name: str) -> None:
        script = Path(__file__).with_name("starcraft_worker.py")
        process = subprocess.Popen(
            [sys.executable, "-P", str(script), map_name, str(PATIENCE)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # to find the smac that this process finds
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # the game's chatter would break up the progress bar
            start_new_session=True,
        )
        self._requests, self._replies = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        # Also called at exit and on garbage collection. Closing the pipe is not enough if a fork holds a copy of it.
        self.close = weakref.finalize(self, process.communicate, pickle.dumps(None))
        self.busy = False  # a request is still unanswered

    def send(self, *request: Any) -> None:
        self.busy = True
        with contextlib.suppress(OSError):  # `receive` reports a dead worker
            os.write(self._requests.fileno(), pickle.dumps(request))

    def receive(self) -> dict[str, Any]:
        try:
            reply = pickle.load(self._replies)
        except EOFError, pickle.UnpicklingError:
            reply = {"error": "its worker process died"}
        self.busy = False
        return reply
