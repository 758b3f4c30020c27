"""Tells HR folders from LR folders, and training splits from held-out ones, by the names that people give."""

import contextlib
import itertools
import pathlib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from etils import epath

from drn_jax.errors import UserError
from drn_jax.imaging.io import files

_RES = "[ _-]?res(?:olution)?"
# As words of a name: DIV2K_train_HR, gt, GTmod12; DIV2K_train_LR_unknown, LQ, LRbicx4.
HR = re.compile(rf"(?<![a-z])(?:hr|gt|hq|high{_RES}|ground[ _-]?truth)(?:mod\d+)?(?![a-z])", re.IGNORECASE)
LR = re.compile(rf"(?<![a-z])(?:lr|lq|low{_RES})(?=[^a-z]|$|(?:bic?|bd|dn)?x\d|b[id]\b)", re.IGNORECASE)
_OFFICIAL_HR = re.compile(r"(.+_)?HR")
RUN_FIGURES = ("comparison.png", "kernel.png", "before_after.png")
_TRAINING, _HELD_OUT = (re.compile(f"(?:{x})(?:ing|sets?)?") for x in ("train", "e?val|valid(?:ation)?|test"))
_NAME_THEM = "Name the HR folder itself, and for pairs give the LR one as --config.data.train_lr or eval_lr."


class Part(NamedTuple):
    """Pictures that have the same LR folders."""

    home: epath.Path  # Their HR folder, or the folder that was named.
    pictures: list[epath.Path]
    lr: list[epath.Path]  # The LR folders beside `home`.


def is_hr(path: pathlib.PurePath) -> bool:
    return HR.search(path.name) is not None and not LR.search(path.name)


def is_lr(path: pathlib.PurePath) -> bool:
    return LR.search(path.name) is not None and not _OFFICIAL_HR.fullmatch(path.name)


def is_official(path: pathlib.PurePath) -> bool:
    return _OFFICIAL_HR.fullmatch(path.name) is not None


def official_lr(hr: epath.Path) -> epath.Path | None:
    """Where the official layout keeps bicubic LR: `X_LR_bicubic` for `X_HR`."""
    return hr.parent / f"{hr.name[:-2]}LR_bicubic" if is_official(hr) else None


def _owner(lr: epath.Path, hr: list[epath.Path]) -> epath.Path:
    """Among several HR folders, the one whose name is most like this LR folder's."""
    rests = {path: HR.sub("/", path.name, 1).lower() for path in hr}
    alike = [path for path in hr if len(hr) == 1 or LR.sub("/", lr.name, 1).lower().startswith(rests[path])]
    best = [path for path in alike if len(rests[path]) == max(len(rests[other]) for other in alike)]
    if len(best) != 1:
        cause = (
            f"which of {' and '.join(p.name for p in hr)} it goes with" if hr else "an HR folder beside it"
        )
        raise UserError(
            f"{lr} is named as a folder of LR pictures, but there is no telling {cause}. {_NAME_THEM} "
            "If it holds HR pictures, rename it."
        )
    return best[0]


def _lr_beside(hr: epath.Path) -> list[epath.Path]:
    return sorted(path for path in hr.parent.iterdir() if is_lr(path) and path.is_dir())


def is_workdir(folder: epath.Path) -> bool:
    with contextlib.suppress(OSError):
        return b'"format_version"' in (folder / "config.json").read_bytes()
    return False


def parts(root: epath.Path, pairing: bool, skip: Callable[[epath.Path], bool] | None = None) -> list[Part]:
    """The pictures below `root` in a fixed order, without those in LR folders beside an HR folder.

    When `pairing`, an LR folder that goes with no HR folder is refused. Folders to `skip` are not entered.
    """
    beside = {root: _lr_beside(root)} if pairing and is_hr(root) else {}

    def choose(children: list[epath.Path]) -> list[epath.Path]:
        if any(path.name == "config.json" and is_workdir(path.parent) for path in children):
            children = [path for path in children if path.name not in RUN_FIGURES]
        if skip:
            children = [path for path in children if not (path.is_dir() and skip(path))]
        hr = [path for path in children if is_hr(path) and path.is_dir()]
        lr = [path for path in children if (hr or pairing) and is_lr(path) and path.is_dir()]
        beside.update({path: [] for path in hr})
        for path in lr if pairing else ():
            if files.find(path, choose=lambda inner: [p for p in inner if not (skip and skip(p))]):
                beside[_owner(path, hr)].append(path)
        return [path for path in children if path not in lr]

    def home(path: epath.Path) -> epath.Path:
        homes = [folder for folder in path.parents if folder in beside]
        return next((folder for folder in homes if beside[folder]), homes[0] if homes else root)

    found = files.find(root, choose=choose)
    return [Part(key, list(group), beside.get(key, [])) for key, group in itertools.groupby(found, home)]


def _words(name: str) -> list[str]:
    """`DIV2K_valHR` has div, k, val and hr."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def check_one_split(root: epath.Path, pictures: Sequence[epath.Path]) -> None:
    """Refuses held-out pictures beside others.

    A name that only mentions a test, as `driving test` does, counts where it is that of HR pictures or
    another folder is for training.
    """
    folders = {path.parent.relative_to(root): None for path in pictures}
    words = {folder: [_words(name) for name in folder.parts] for folder in folders}
    training = any(_TRAINING.fullmatch(word) for path in words.values() for name in path for word in name)
    splits: dict[str, pathlib.PurePath] = {}
    for folder, path in words.items():
        sure = training or any(is_hr(pathlib.PurePath(name)) for name in folder.parts)
        held = (_HELD_OUT.fullmatch(word) for name in path if sure or len(name) == 1 for word in name)
        splits.setdefault(next((match[0][:3] for match in held if match), ""), folder)
    if len(splits) > 1:
        names = [folder.as_posix() if folder.parts else "pictures of its own" for folder in splits.values()]
        raise UserError(
            f"{root} holds {' and '.join(names)}, which are different splits. Name one of them, as "
            "--config.data.train and --config.data.eval each do, or several with commas between them."
        )


def at_factor(lr: epath.Path, factor: int) -> epath.Path | None:
    """Where an LR folder keeps one factor: in a child such as `X4`, or in itself unless it names another."""
    named = (re.fullmatch(r"x(\d+)|(\d+)x", path.name, re.IGNORECASE) for path in lr.iterdir())
    if children := {int(match[1] or match[2]): lr / match[0] for match in named if match}:
        return children.get(factor)
    own = re.search(r"x([2-8])(?!\d)|(?<![a-z\d])([2-8])x(?![a-z\d])", lr.name, re.IGNORECASE)
    return lr if not own or int(own[1] or own[2]) == factor else None


def own_lr(part: Part, scale: int) -> epath.Path:
    """The one folder of the user's own LR pictures at this scale."""
    fitting = [folder for lr in part.lr if (folder := at_factor(lr, scale))]
    if len(fitting) != 1:
        names = " and ".join(lr.name for lr in part.lr)
        cause = "more than one could be its LR" if fitting else f"nothing there is at ×{scale}"
        raise UserError(f"{part.home} has {names} beside it, and {cause}. {_NAME_THEM}")
    return fitting[0]
