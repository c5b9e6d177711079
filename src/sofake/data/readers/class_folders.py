"""Reading labels, splits, generators and masks off the names in a folder, as benchmarks are distributed.

[<split>/]real, full_synthetic, tampered, masks   ours; a subfolder of a class names its generator
<generator>/[<category>/]0_real, 1_fake           CNNDetection
<generator>/[<name>/]<split>/nature, ai           GenImage
Au, Tp, Gt                                        CASIA and IMDLBenCo
"""

import difflib
import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sofake.core.errors import SofakeError
from sofake.core.folders import check_listable, is_by_product, mask_subject, printable, real_path
from sofake.data.columns import NAME, PLACE, SUBSET, ReadOptions, TableRow, column_name
from sofake.data.source import known_split
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, LABELS, REAL, TAMPERED, is_mapped, known_label, read_label

Folders = tuple[str, ...]
"""The names on the way from the root to a file."""

_REAL_FOLDERS = ("0_real", "nature", "au", "authentic", "pristine", "4cam_auth")
_TAMPERED_FOLDERS = ("tp", "sp", "4cam_splc")
_GENERATED_FOLDERS = ("1_fake", "ai")
_MASK_FOLDER = re.compile(r"masks?|gts?|ground_?truths?|edgemask")
_MASK_FOLDER_ENDING = re.compile(rf"(.*_)?({_MASK_FOLDER.pattern})")
_OUTPUT_FOLDER = re.compile(r"runs|outputs?|results?|predictions?|preds|heat_?maps|overlays|__pycache__|wandb|logs")


@dataclass(frozen=True)
class FolderListing:
    """What a folder's files turned out to be."""

    records: list[TableRow]
    passed_over: list[str]
    unpaired_masks: list[str]


@dataclass(frozen=True)
class _Place:
    """What the folders above a file say of it. With no `label` and not `is_masks`, they say nothing."""

    scope: Folders
    """The folders that tell its images from others of the same name."""
    is_masks: bool = False
    is_output: bool = False
    class_folder: str | None = None
    stated_label: str | None = None
    label: str | None = None
    split: str | None = None
    generator: str | None = None
    subset: str | None = None
    category: str | None = None


@dataclass(frozen=True)
class _File:
    path: Path
    folder: Path
    absolute: Path
    name: str
    place: _Place


def has_class_folders(root: Path, paths: Iterable[Path], read_options: ReadOptions) -> bool:
    names = {name for folder in {path.parent for path in paths} for name in folder.relative_to(root).parts}
    return any(_is_class(name, read_options) for name in names)


def read_class_folders(root: Path, paths: Sequence[Path], read_options: ReadOptions) -> FolderListing:
    """Sort the files below `root` into labelled images, their masks, and the rest.

    Raises:
        SofakeError: A folder holds images, and nothing says what they are.
    """
    files = list(_placed(root, paths, read_options))
    outputs = [file.name for file in files if file.place.is_output]
    files = [file for file in files if not file.place.is_output]
    for file in files:
        if file.place.label is None:
            check_listable(file.path)
    masks, others = _separate_masks(files)
    stems: dict[Path, set[str]] = defaultdict(set)
    for file in others:
        stems[file.folder].add(file.path.stem)
    pictures = [file for file in others if not is_by_product(file.path, stems[file.folder])]
    _refuse_unexplained(root, pictures, read_options)
    images = [file for file in pictures if file.place.label]
    paired = _pair(images, masks)
    used = {file.name for file in (*images, *paired.values())}
    return FolderListing(
        records=[_record(file, paired.get(file.name)) for file in images],
        passed_over=outputs + [file.name for file in others if file.name not in used],
        unpaired_masks=[mask.name for mask in masks if mask.name not in used],
    )


def _placed(root: Path, paths: Sequence[Path], read_options: ReadOptions) -> Iterator[_File]:
    """A benchmark has millions of files in few folders, so whatever can be is worked out once for a folder."""
    for folder, beside in itertools.groupby(paths, key=lambda path: path.parent):
        inner, real_folder = folder.relative_to(root), real_path(folder)
        place, prefix = _place(inner.parts, read_options), f"{printable(inner)}/" if inner.parts else ""
        for path in beside:
            yield _File(path, folder, real_folder / path.name, prefix + printable(path.name), place)


def _is_class(name: str, read_options: ReadOptions) -> bool:
    return is_mapped(name, read_options.labels) or bool(known_label(name) or _benchmark_label(name, read_options))


def _benchmark_label(name: str, read_options: ReadOptions) -> str | None:
    """The class that a benchmark means by a folder's name. Its generated images are scored as real against fake."""
    plain = column_name(name)
    if plain in _GENERATED_FOLDERS:
        return FAKE if read_options.allow_fake else FULL_SYNTHETIC
    if plain in _REAL_FOLDERS:
        return REAL
    return TAMPERED if plain in _TAMPERED_FOLDERS else None


def _stated_label(name: str, read_options: ReadOptions) -> str:
    """A class folder's label, as a manifest would have to spell it."""
    return name if is_mapped(name, read_options.labels) else _benchmark_label(name, read_options) or name


def _place(folders: Folders, read_options: ReadOptions) -> _Place:
    """The first folder that names a class or masks decides."""
    for depth, name in enumerate(folders):
        above, below = folders[:depth], folders[depth + 1 :]
        if _is_class(name, read_options) and not _only_names_a_subset(name, below, read_options):
            return _class_place(above, name, below, read_options)
        if _OUTPUT_FOLDER.fullmatch(column_name(name)) and not any(_is_class(each, read_options) for each in below):
            return _Place(folders, is_output=True)
        if _MASK_FOLDER_ENDING.fullmatch(column_name(name)):
            return _Place(above + below, is_masks=True)
    return _Place(folders)


def _only_names_a_subset(name: str, below: Folders, read_options: ReadOptions) -> bool:
    """Whether a class folder further down is the surer one, as in `nature/fake` and `synthetic/progan/0_real`."""
    if is_mapped(name, read_options.labels):
        return False
    if known_label(name):
        return any(column_name(folder) in ("0_real", "1_fake") for folder in below)
    return any(known_label(folder) or column_name(folder) in ("0_real", "1_fake", "ai") for folder in below)


def _class_place(above: Folders, name: str, below: Folders, read_options: ReadOptions) -> _Place:
    stated = _stated_label(name, read_options)
    label = read_label(stated, read_options.labels, allow_fake=read_options.allow_fake, flag=read_options.label_flag)
    inner = tuple(folder for folder in below if not _MASK_FOLDER.fullmatch(column_name(folder)))
    if inner != below and label in (TAMPERED, FAKE):
        return _Place((*above, name, *inner), is_masks=True)
    split = next(filter(None, map(known_split, above)), None)
    named = [printable(folder) for folder in above if not known_split(folder)]
    subset = named[0] if named else None
    inner_generator = printable(below[0]) if below else None
    generator = (inner_generator or subset) if known_label(name) else (subset or inner_generator)
    # GenImage has a second folder above its splits, which only repeats the generator's name.
    has_category = len(named) > 1 and not known_split(above[-1])
    return _Place(
        (*above, name, *below),
        class_folder=name,
        stated_label=stated,
        label=label,
        split=split,
        generator=None if label == REAL else generator,
        subset=subset,
        category=named[-1] if has_category else None,
    )


def _separate_masks(files: list[_File]) -> tuple[list[_File], list[_File]]:
    """The masks, by their folder or their name, and the other files."""
    editable = {file.path.stem for file in files if file.place.label in (TAMPERED, FAKE)}
    present = {(file.folder, file.path.stem) for file in files}
    subjects = {file.name: subject for file in files if (subject := mask_subject(file.path.stem))}
    named = {
        file.name
        for file in files
        if file.name in subjects and (subjects[file.name] in editable or (file.folder, subjects[file.name]) in present)
    }
    # Where masks lie among the images, one whose image is gone is still no photograph.
    mixed = {file.folder for file in files if file.name in named and file.place.label != REAL}
    masks: list[_File] = []
    others: list[_File] = []
    for file in files:
        is_stray = file.name in subjects and (file.place.label is None or file.folder in mixed)
        (masks if file.place.is_masks or file.name in named or is_stray else others).append(file)
    return masks, others


def _refuse_unexplained(root: Path, files: list[_File], read_options: ReadOptions) -> None:
    """Pictures beside the class folders, such as a teaser, are passed over. A whole folder of them may be a class."""
    has_splits = any(file.place.split for file in files)
    for file in {file.folder: file for file in files}.values():
        folders = [name for name in file.place.scope if not known_split(name)]
        if has_splits and folders and not any(map(known_split, file.place.scope)):
            name = printable(folders[0])
            raise SofakeError(f"{root} has '{name}' beside its splits. Name it train, validation or test, or move it.")
        if folders and file.place.label is None:
            raise _unknown_folder(root, file, files, read_options)


def _unknown_folder(root: Path, file: _File, files: list[_File], read_options: ReadOptions) -> SofakeError:
    scopes = {other.place.scope for other in files if other.place.label}
    known = {scope[:depth] for scope in scopes for depth in range(len(scope) + 1)}
    scope = file.place.scope
    depth = next((depth for depth in range(1, len(scope)) if scope[:depth] not in known), len(scope))
    if not scopes:
        depth = len(scope)
    name = printable(scope[depth - 1])
    nearest = "".join(f"Did you mean '{label}'? " for label in difflib.get_close_matches(name.lower(), LABELS, 1, 0.8))
    return SofakeError(
        f"Nothing says what the images in {printable(root.joinpath(*scope[:depth]))} are. {nearest}"
        f"If they are one class, say which with {read_options.label_flag} {name}=LABEL, where LABEL is real, "
        "full_synthetic or tampered. If they are masks, name the folder `masks`. "
        "Otherwise move it away, or list the images in a manifest."
    )


def _pair(images: list[_File], masks: list[_File]) -> dict[str, _File]:
    """The mask of each image that has one, by the image's name."""
    by_scope: dict[tuple[Folders, str], _File] = {}
    by_stem: dict[str, list[_File]] = defaultdict(list)
    for mask in masks:
        stem = mask.path.stem
        for subject in {stem, mask_subject(stem) or stem}:
            by_scope[mask.place.scope, subject] = mask
            by_stem[subject.lower()].append(mask)
    counts = Counter(image.path.stem.lower() for image in images if image.place.label in (TAMPERED, FAKE))
    paired = {}
    for image in images:
        if image.place.label not in (TAMPERED, FAKE):
            continue
        names = (image.path.stem, image.path.name)
        # Generators' folders may share file names, so a mask in a subfolder serves that subfolder alone.
        found = [
            by_scope[key] for scope in _scopes(image.place) for name in names if (key := (scope, name)) in by_scope
        ]
        stem = image.path.stem.lower()
        if not found and counts[stem] == 1 and len(by_stem.get(stem, ())) == 1:
            found = by_stem[stem]
        if found:
            paired[image.name] = found[0]
    return paired


@functools.lru_cache(maxsize=64)
def _scopes(place: _Place) -> list[Folders]:
    """Where an image's mask may lie, nearest first: with or without its class folder, and in any folder above."""
    classless = tuple(name for name in place.scope if name != place.class_folder)
    return [classless, place.scope, *(classless[:depth] for depth in reversed(range(len(classless))))]


def _record(file: _File, mask: _File | None) -> TableRow:
    place = file.place
    record = {
        "image": file.absolute,
        "label": place.stated_label,
        "mask": mask.absolute if mask else None,
        NAME: file.name,
        "generator": place.generator,
        "split": place.split or "test",
        PLACE: file.name,
    }
    # Only where they apply, since a source's version is a hash of every value here.
    return record | {key: value for key, value in {SUBSET: place.subset, "category": place.category}.items() if value}
