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
from sofake.data.source import first_split, known_split
from sofake.schema.labels import FAKE, FULL_SYNTHETIC, LABELS, REAL, TAMPERED, is_mapped, known_label, read_label

Folders = tuple[str, ...]
"""The names on the way from the root to a file."""

_BENCHMARK_LABELS = {
    **dict.fromkeys(("0_real", "nature", "au", "authentic", "pristine", "4cam_auth"), REAL),
    **dict.fromkeys(("tp", "sp", "4cam_splc"), TAMPERED),
    **dict.fromkeys(("1_fake", "ai"), FAKE),
}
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
class _FolderMeaning:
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
    meaning: _FolderMeaning


def has_class_folders(root: Path, paths: Iterable[Path], read_options: ReadOptions) -> bool:
    names = {name for folder in {path.parent for path in paths} for name in folder.relative_to(root).parts}
    return any(_is_class(name, read_options) for name in names)


def read_class_folders(root: Path, paths: Sequence[Path], read_options: ReadOptions) -> FolderListing:
    """Sort the files below `root` into labelled images, their masks, and the rest.

    Raises:
        SofakeError: A folder holds images, and nothing says what they are.
    """
    files = list(_files(root, paths, read_options))
    outputs = [file.name for file in files if file.meaning.is_output]
    files = [file for file in files if not file.meaning.is_output]
    for file in files:
        if file.meaning.label is None:
            check_listable(file.path)
    masks, others = _separate_masks(files)
    stems: dict[Path, set[str]] = defaultdict(set)
    for file in others:
        stems[file.folder].add(file.path.stem)
    pictures = [file for file in others if not is_by_product(file.path, stems[file.folder])]
    _refuse_unexplained(root, pictures, read_options)
    images = [file for file in pictures if file.meaning.label]
    paired = _pair(images, masks)
    used = {file.name for file in (*images, *paired.values())}
    return FolderListing(
        records=[_record(file, paired.get(file.name)) for file in images],
        passed_over=outputs + [file.name for file in others if file.name not in used],
        unpaired_masks=[mask.name for mask in masks if mask.name not in used],
    )


def _files(root: Path, paths: Sequence[Path], read_options: ReadOptions) -> Iterator[_File]:
    """A benchmark has millions of files in few folders, so whatever can be is worked out once for a folder."""
    for folder, beside in itertools.groupby(paths, key=lambda path: path.parent):
        inner, real_folder = folder.relative_to(root), real_path(folder)
        meaning, prefix = _meaning(inner.parts, read_options), f"{printable(inner)}/" if inner.parts else ""
        for path in beside:
            yield _File(path, folder, real_folder / path.name, prefix + printable(path.name), meaning)


def _is_class(name: str, read_options: ReadOptions) -> bool:
    return is_mapped(name, read_options.labels) or bool(known_label(name)) or column_name(name) in _BENCHMARK_LABELS


def _stated_label(name: str, read_options: ReadOptions) -> str:
    """A class folder's label, as a manifest would have to spell it."""
    label = _BENCHMARK_LABELS.get(column_name(name))
    if label is None or is_mapped(name, read_options.labels):
        return name
    # A benchmark's generated images are scored as real against fake, and stored as fully synthetic.
    return FULL_SYNTHETIC if label == FAKE and not read_options.allow_fake else label


def _meaning(folders: Folders, read_options: ReadOptions) -> _FolderMeaning:
    """The first folder that names a class or masks decides."""
    for depth, name in enumerate(folders):
        above, below = folders[:depth], folders[depth + 1 :]
        if _is_class(name, read_options) and not _only_names_a_subset(name, below, read_options):
            return _class_meaning(above, name, below, read_options)
        if _OUTPUT_FOLDER.fullmatch(column_name(name)) and not any(_is_class(each, read_options) for each in below):
            return _FolderMeaning(folders, is_output=True)
        if _MASK_FOLDER_ENDING.fullmatch(column_name(name)):
            return _FolderMeaning(above + below, is_masks=True)
    return _FolderMeaning(folders)


def _only_names_a_subset(name: str, below: Folders, read_options: ReadOptions) -> bool:
    """Whether a class folder further down is the surer one, as in `nature/fake` and `synthetic/progan/0_real`."""
    if is_mapped(name, read_options.labels):
        return False
    if known_label(name):
        return any(column_name(folder) in ("0_real", "1_fake") for folder in below)
    return any(known_label(folder) or column_name(folder) in ("0_real", "1_fake", "ai") for folder in below)


def _class_meaning(above: Folders, name: str, below: Folders, read_options: ReadOptions) -> _FolderMeaning:
    stated = _stated_label(name, read_options)
    label = read_label(stated, read_options.labels, allow_fake=read_options.allow_fake, flag=read_options.label_flag)
    inner = tuple(folder for folder in below if not _MASK_FOLDER.fullmatch(column_name(folder)))
    if inner != below and label in (TAMPERED, FAKE):
        return _FolderMeaning((*above, name, *inner), is_masks=True)
    named = [printable(folder) for folder in above if not known_split(folder)]
    subset = named[0] if named else None
    inner_generator = printable(below[0]) if below else None
    generator = (inner_generator or subset) if known_label(name) else (subset or inner_generator)
    # GenImage has a second folder above its splits, which only repeats the generator's name.
    has_category = len(named) > 1 and not known_split(above[-1])
    return _FolderMeaning(
        (*above, name, *below),
        class_folder=name,
        stated_label=stated,
        label=label,
        split=first_split(above),
        generator=None if label == REAL else generator,
        subset=subset,
        category=named[-1] if has_category else None,
    )


def _separate_masks(files: list[_File]) -> tuple[list[_File], list[_File]]:
    """The masks, by their folder or their name, and the other files."""
    editable = {file.path.stem for file in files if file.meaning.label in (TAMPERED, FAKE)}
    present = {(file.folder, file.path.stem) for file in files}
    subjects = {file.name: subject for file in files if (subject := mask_subject(file.path.stem))}
    named = {
        file.name
        for file in files
        if file.name in subjects and (subjects[file.name] in editable or (file.folder, subjects[file.name]) in present)
    }
    # Where masks lie among the images, one whose image is gone is still no photograph.
    mixed = {file.folder for file in files if file.name in named and file.meaning.label != REAL}
    masks: list[_File] = []
    others: list[_File] = []
    for file in files:
        is_stray = file.name in subjects and (file.meaning.label is None or file.folder in mixed)
        (masks if file.meaning.is_masks or file.name in named or is_stray else others).append(file)
    return masks, others


def _refuse_unexplained(root: Path, files: list[_File], read_options: ReadOptions) -> None:
    """Pictures beside the class folders, such as a teaser, are passed over. A whole folder of them may be a class."""
    has_splits = any(file.meaning.split for file in files)
    for file in {file.folder: file for file in files}.values():
        folders = [name for name in file.meaning.scope if not known_split(name)]
        if has_splits and folders and not first_split(file.meaning.scope):
            name = printable(folders[0])
            raise SofakeError(f"{root} has '{name}' beside its splits. Name it train, validation or test, or move it.")
        if folders and file.meaning.label is None:
            raise _unknown_folder(root, file.meaning.scope, files, read_options)


def _unknown_folder(root: Path, scope: Folders, files: list[_File], read_options: ReadOptions) -> SofakeError:
    labelled = {file.meaning.scope for file in files if file.meaning.label}
    known = {folders[:depth] for folders in labelled for depth in range(len(folders) + 1)}
    unknown_depths = (depth for depth in range(1, len(scope)) if known and scope[:depth] not in known)
    depth = next(unknown_depths, len(scope))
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
            by_scope[mask.meaning.scope, subject] = mask
            by_stem[subject.lower()].append(mask)
    edited = [image for image in images if image.meaning.label in (TAMPERED, FAKE)]
    counts = Counter(image.path.stem.lower() for image in edited)
    paired = {}
    for image in edited:
        # Generators' folders may share file names, so a mask in a subfolder serves that subfolder alone.
        keys = itertools.product(_scopes(image.meaning), (image.path.stem, image.path.name))
        stem = image.path.stem.lower()
        if found := [by_scope[key] for key in keys if key in by_scope]:
            paired[image.name] = found[0]
        elif counts[stem] == 1 and len(by_stem[stem]) == 1:
            paired[image.name] = by_stem[stem][0]
    return paired


@functools.lru_cache(maxsize=64)
def _scopes(meaning: _FolderMeaning) -> list[Folders]:
    """Where an image's mask may lie, nearest first: with or without its class folder, and in any folder above."""
    classless = tuple(name for name in meaning.scope if name != meaning.class_folder)
    return [classless, meaning.scope, *(classless[:depth] for depth in reversed(range(len(classless))))]


def _record(file: _File, mask: _File | None) -> TableRow:
    meaning = file.meaning
    record = {
        "image": file.absolute,
        "label": meaning.stated_label,
        "mask": mask.absolute if mask else None,
        NAME: file.name,
        "generator": meaning.generator,
        "split": meaning.split or "test",
        PLACE: file.name,
    }
    optional = {SUBSET: meaning.subset, "category": meaning.category}
    # Only where they apply, since a source's version is a hash of every value here.
    return record | {key: value for key, value in optional.items() if value}
