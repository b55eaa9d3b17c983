"""What makes two runs the same experiment: their options, their script's code and their task's rules."""

import ast
import dataclasses
import hashlib
import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .folder import FORMAT
from .options import UsageError, flag

LIBRARIES = ("torch", "numpy", "numba")
# These options say where a run happens and what it keeps, not what it learns.
INCIDENTAL = frozenset({"cuda", "run_dir", "keep_replay", "accept_code_change"})


def definitions(source: str) -> list[tuple[str, str]]:
    """The name and code of each top-level statement, without comments, docstrings or layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return [(getattr(node, "name", "its top-level lines"), ast.unparse(node)) for node in tree.body]


def fingerprint(script: Path) -> str:
    code = "\n".join(code for _, code in definitions(script.read_text(encoding="utf-8-sig")))
    return hashlib.sha256(code.encode()).hexdigest()[:16]


def changed_parts(old: Path, new: Path) -> str:
    """Where two scripts differ, such as " in Mixer, losses"; nothing if either cannot be read."""
    try:
        before, after = (set(definitions(script.read_text(encoding="utf-8-sig"))) for script in (old, new))
    except OSError, SyntaxError, ValueError:
        return ""
    names = sorted({name for name, _ in before ^ after})
    return f" in {', '.join(names)}" if names else ""


def describe(script: Path, args: Any, env: Any) -> dict[str, Any]:
    """The contents of config.json, less the device."""
    options = dataclasses.asdict(args) | {"env_id": env.spec.env_id}
    options["backend"] = env.spec.backend if env.spec.backend in ("sim", "starcraft") else None
    return {
        "format": FORMAT,
        "method": script.stem,
        "options": json.loads(json.dumps(options, default=str)),
        "code": fingerprint(script),
        "backend": env.spec.backend,
        "versions": {"python": platform.python_version(), **{n: version(n) for n in LIBRARIES}, **env.versions()},
    }


def task_versions(config: dict[str, Any]) -> dict[str, str]:
    """The versions of whatever decides the task's outcomes, such as the combat rules."""
    return {name: value for name, value in config["versions"].items() if name not in ("python", *LIBRARIES)}


def code_changes(folder: Path, old: dict[str, Any], script: Path, new: dict[str, Any]) -> list[str]:
    """How the code behind the config `new` differs from that which made the run in `folder`."""
    before = task_versions(old)
    changes = [f"{k} was {before.get(k)} and is {v}" for k, v in task_versions(new).items() if before.get(k) != v]
    if old["code"] != new["code"]:
        parts = changed_parts(folder / f"{old['method']}.py", script)
        changes.append(f"{script.name} has changed{parts} (code {old['code']}, now {new['code']})")
    return changes


def check_continues(folder: Path, old: dict[str, Any], script: Path, new: dict[str, Any]) -> None:
    """Refuse, by name, whatever would make the rest of the run in `folder` another experiment."""
    before, now = old["options"], new["options"]
    if old["method"] != new["method"]:
        raise UsageError(f"{folder} holds a run of {old['method']}, not {new['method']}. Choose another --run-dir.")
    changed = [name for name in now if name in before and name not in INCIDENTAL and before[name] != now[name]]
    if now["total_timesteps"] > before["total_timesteps"]:
        changed.remove("total_timesteps")
    if changed:
        raise UsageError(
            f"{folder} was run with {', '.join(f'{flag(name)} {before[name]} (not {now[name]})' for name in changed)}. "
            "Give the same options to continue it, or choose another --run-dir."
        )
    if (changes := code_changes(folder, old, script, new)) and not now["accept_code_change"]:
        raise UsageError(
            f"{folder} was run with other code: {'; '.join(changes)}. "
            "Add --accept-code-change to go on with the new code, or choose another --run-dir."
        )
