"""Installs the published weights once, and checks them before each use."""

import hashlib
import importlib.util
import json
import shutil
import tempfile
import urllib.request
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import platformdirs

from lobenode.pipeline.engine import EngineUnavailableError

ModelName = Literal["lungmask", "totalsegmentator"]

R231, LTRC_LOBES = "unet_r231-d5d2fc3d.pth", "unet_ltrclobes-3a07043d.pth"
"""Each name ends in the start of the published file's SHA-256."""
DATASETS = (
    "Dataset291_TotalSegmentator_part1_organs_1559subj",
    "Dataset297_TotalSegmentator_total_3mm_1559subj",
)
RELEASES = {
    "lungmask": "https://github.com/JoHof/lungmask/releases/download/v0.0",
    "totalsegmentator": (
        "https://github.com/wasserth/TotalSegmentator/releases/download/v2.0.0-weights"
    ),
}
# These never run for the lungs, but TotalSegmentator downloads any whose folder is absent.
_IDLE_DATASETS = (
    "Dataset292_TotalSegmentator_part2_vertebrae_1532subj",
    "Dataset293_TotalSegmentator_part3_cardiac_1559subj",
    "Dataset294_TotalSegmentator_part4_muscles_1559subj",
    "Dataset295_TotalSegmentator_part5_ribs_1559subj",
)
_CHECKSUMS = "checksums.json"


def folder_of(name: ModelName, models: Path | None) -> Path:
    return ((models or platformdirs.user_data_path("lobenode") / "models") / name).absolute()


def install(
    name: ModelName, models: Path | None, source: Path | None, say: Callable[[str], None]
) -> str:
    """From the folder `source`, or else from the authors' release. Returns the weights' hash."""
    target = folder_of(name, models)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".installing-") as temporary:
        new, downloads = Path(temporary, "new"), Path(temporary)
        new.mkdir()
        for item in (R231, LTRC_LOBES) if name == "lungmask" else DATASETS:
            say(f"{'Copying' if source else 'Downloading'} {item}")
            path = _found(item, source) if source else _downloaded(name, item, downloads)
            _place(path, new / item)
            if name == "lungmask" and not _sha256(path).startswith(path.stem[-8:]):
                if source is None:
                    raise EngineUnavailableError(f"{item} came damaged. Install it again.")
                say(f"Warning: {item} is not the published file of that name.")
        for item in _IDLE_DATASETS if name == "totalsegmentator" else ():
            (new / item).mkdir()
        (new / _CHECKSUMS).write_text(json.dumps(_checksums(new), indent=2), encoding="utf-8")
        if target.exists():
            target.rename(Path(temporary, "old"))
        new.rename(target)
    return verified_version(name, models)


def verified_version(name: ModelName, models: Path | None) -> str:
    folder, remedy = folder_of(name, models), f"Run `lobenode models install {name}`."
    try:
        recorded = json.loads((folder / _CHECKSUMS).read_bytes())
        whole = recorded == _checksums(folder)
    except (OSError, ValueError):
        raise EngineUnavailableError(f"{folder} holds no weights of {name}. {remedy}") from None
    if not whole:
        raise EngineUnavailableError(f"The weights in {folder} have changed. {remedy}")
    return hashlib.sha256(json.dumps(recorded, sort_keys=True).encode()).hexdigest()[:12]


def require_package(name: ModelName) -> None:
    if importlib.util.find_spec(name) is None:
        raise EngineUnavailableError(
            f"The package {name} is not installed. Install lobenode with its extra [{name}]."
        )


def _found(item: str, source: Path) -> Path:
    if not (paths := sorted([*source.rglob(item), *source.rglob(f"{item}.zip")])):
        raise EngineUnavailableError(f"{source} holds no {item}.")
    return paths[0]


def _downloaded(name: ModelName, item: str, folder: Path) -> Path:
    path = folder / (item if name == "lungmask" else f"{item}.zip")
    url = f"{RELEASES[name]}/{path.name}"
    try:
        with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
            shutil.copyfileobj(response, file)
    except OSError as error:
        raise EngineUnavailableError(
            f"{url} cannot be fetched ({error}). Get it elsewhere, and give its folder to --from."
        ) from None
    return path


def _place(path: Path, target: Path) -> None:
    if path.is_dir():
        shutil.copytree(path, target)
    elif path.suffix == ".zip":
        try:
            with zipfile.ZipFile(path) as archive:
                own = [n for n in archive.namelist() if n.startswith(f"{target.name}/")]
                archive.extractall(target.parent, own)
        except zipfile.BadZipFile:
            raise EngineUnavailableError(f"{path.name} is damaged. Fetch it again.") from None
    else:
        shutil.copyfile(path, target)
    if target.suffix != ".pth" and not any(target.glob("*/fold_0/checkpoint_final.pth")):
        raise EngineUnavailableError(f"{path.name} holds no fold_0/checkpoint_final.pth.")


def _checksums(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): _sha256(path) if path.is_file() else ""
        for path in sorted(folder.rglob("*"))
        if path.name != _CHECKSUMS
    }


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
