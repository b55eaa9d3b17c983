"""The run folder: claiming it, and reading and writing the files that say what was run and how it scored."""

import csv
import io
import json
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import filelock

from .options import UsageError

FORMAT = 1
COLUMNS = "step episodes updates replayed_steps seconds update_seconds train_return test_return test_win_rate".split()  # noqa: SIM905
CONFIG_FIELDS = {"method": str, "options": dict, "code": str, "backend": str, "versions": dict}
Row = dict[str, Any]  # of metrics.csv; None for an empty cell


def safe_name(text: str) -> str:
    """`text` as one part of a path."""
    return re.sub(r"[^\w.=,+-]", "_", text).lstrip(".")


def new_folder(env_id: str, method: str, backend: str, seed: int) -> Path:
    parent = Path("runs", safe_name(env_id), method)
    parent.mkdir(parents=True, exist_ok=True)
    prefix = f"{backend}-seed{seed}-{time.strftime('%Y%m%d-%H%M%S')}-"
    folder = parent / Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).name
    shutil.copymode(parent, folder)  # mkdtemp's folders are private to their owner
    return folder


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold a folder that is new, empty or a run's. The system releases the lock however this process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / "config.json").exists():
        read_config(folder)
    elif any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UsageError(f"{folder} is not empty, and holds no run to continue. Choose another --run-dir.")
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(f"{folder} is in use by another run. Stop that one, or choose another --run-dir.") from None
    with lock:
        yield


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes `path`'s place only once it is whole and on the disk."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with open(draft, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_format(path: Path, found: object) -> None:
    if isinstance(found, int) and found > FORMAT:
        raise UsageError(f"{path} has format {found}, newer than the {FORMAT} that this relmarl reads. Update relmarl.")
    if found != FORMAT:
        raise UsageError(f"{path} is damaged, or was not written by relmarl: it has no known format.")


def write_config(folder: Path, config: dict[str, Any]) -> None:
    with replacing(folder / "config.json") as file:
        file.write(json.dumps(config, indent=2).encode() + b"\n")


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    try:
        config = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError:
        raise UsageError(f"{folder} is not a run's folder: it has no config.json.") from None
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}.") from None
    check_format(path, config.get("format") if isinstance(config, dict) else None)
    missing = [name for name, kind in CONFIG_FIELDS.items() if not isinstance(config.get(name), kind)]
    if missing := missing or [name for name in ("env_id", "seed", "total_timesteps") if name not in config["options"]]:
        raise UsageError(f"{path} is damaged: it lacks {missing[0]!r}.")
    return config


def write_metrics(folder: Path, rows: list[Row]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([COLUMNS, *([row[name] for name in COLUMNS] for row in rows)])
    with replacing(folder / "metrics.csv") as file:
        file.write(text.getvalue().encode())


def read_metrics(folder: Path) -> list[Row]:
    """The rows in order of steps; none if the run has not been tested yet."""
    path = folder / "metrics.csv"
    if not path.exists():
        return []
    try:
        lines = csv.reader(io.StringIO(path.read_text(encoding="utf-8-sig")), skipinitialspace=True)
        header, *cells = [[cell.strip() for cell in line] for line in lines if "".join(line).strip()] or [[]]
        if missing := [name for name in COLUMNS if name not in header]:
            raise ValueError(f"it has no column {missing[0]!r}, or is not separated by commas")
        rows = [dict(zip(header, line, strict=False)) for line in cells]
        return sorted(({name: number(row, name) for name in COLUMNS} for row in rows), key=lambda row: row["step"] or 0)
    except (ValueError, csv.Error) as error:
        raise UsageError(f"cannot read {path}: {error}. It must be UTF-8 text, as the run wrote it.") from None


def number(row: dict[str, str], name: str) -> float | None:
    if name == "test_win_rate" and not row.get(name):
        return None
    if not math.isfinite(value := float(row.get(name) or "nan")):
        raise ValueError(f"a row has no {name}")
    return value
