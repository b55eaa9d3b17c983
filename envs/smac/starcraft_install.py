"""What is installed of the real game, found by looking at files: neither smac nor pysc2 is imported."""

import importlib.metadata
import importlib.util
import os
import platform
import re
from pathlib import Path

# smac and pysc2 ask for pygame, which has no build for Python 3.14, and for a protobuf that TensorBoard refuses.
INSTALL_SMAC = (
    "pip install s2clientprotocol portpicker websocket-client && "
    "pip install --no-deps pysc2==4.0.0 git+https://github.com/oxwhirl/smac.git"
)


def missing() -> str | None:
    """None when oxwhirl's smac and the game are both installed; otherwise what is lacking, and the next step."""
    package = importlib.util.find_spec("smac")
    if package is None or package.origin is None:  # a bare folder named smac, such as a clone, has no origin
        return f"oxwhirl's smac is not installed. Run: {INSTALL_SMAC}"
    if not (Path(package.origin).parent / "env" / "starcraft2").is_dir():
        return (
            f"the smac at {package.origin} is not oxwhirl's (PyPI's smac is an unrelated optimiser). "
            f"Run: pip uninstall smac && {INSTALL_SMAC}"
        )
    if game_build() is None:
        return (
            f"StarCraft II is not in {game_folder()}. "
            "Install it (https://github.com/Blizzard/s2client-proto#downloads), or set SC2PATH to its folder."
        )
    return None


def missing_map(map_name: str) -> str | None:
    """None when the game has this map's file; otherwise where it should be, and where to get it."""
    file = game_folder() / "Maps" / "SMAC_Maps" / f"{map_name}.SC2Map"
    if file.is_file():
        return None
    return (
        f"the map file {file} is missing. Copy smac/env/starcraft2/maps/SMAC_Maps "
        f"from a clone of https://github.com/oxwhirl/smac into {file.parent.parent}."
    )


def game_folder() -> Path:
    """Where pysc2 will look for the game."""
    chosen = os.environ.get("SC2PATH")
    if platform.system() == "Windows":
        folder = chosen or _last_played("~/Documents", depth=3) or "C:/Program Files (x86)/StarCraft II"
    elif platform.system() == "Darwin":
        folder = (
            chosen or _last_played("~/Library/Application Support/Blizzard", depth=6) or "/Applications/StarCraft II"
        )
    else:
        folder = "~/StarCraftII" if chosen is None else chosen
    return Path(os.path.expanduser(folder)).absolute()


def game_build() -> int | None:
    """The build that pysc2 will launch, which is the newest one installed."""
    builds = [folder.name.removeprefix("Base") for folder in game_folder().glob("Versions/Base*")]
    return max((int(build) for build in builds if build.isdecimal()), default=None)


def smac_version() -> str:
    """The version that pip recorded. A copy that is merely on the path has none."""
    return next((package.version for package in importlib.metadata.distributions(name="smac")), "unknown")


def _last_played(settings: str, depth: int) -> str | None:
    """The retail game notes its executable when it runs. That lies `depth` levels below the game's folder."""
    note = Path(settings).expanduser() / "StarCraft II" / "ExecuteInfo.txt"
    found = note.is_file() and re.search(r"^\s*executable\s*=\s*(.+)", note.read_text("utf-8"), re.MULTILINE)
    return "/".join(re.split(r"[\\/]", found[1])[:-depth]) if found else None
