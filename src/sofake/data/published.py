"""The datasets that the So-Fake authors published."""

from dataclasses import dataclass

SO_FAKE = "Huang et al., So-Fake: Benchmarking and Explaining Social Media Image Forgery Detection, arXiv:2505.18660"


@dataclass(frozen=True)
class Published:
    repository: str
    license: str | None
    """Used where the repository's own card states none."""
    citation: str


PUBLISHED = {
    "set": Published("saberzl/So-Fake-Set", "cc-by-4.0", SO_FAKE),
    "ood": Published("saberzl/So-Fake-OOD", "cc-by-nc-4.0", SO_FAKE),
    "sid": Published("saberzl/SID_Set", None, "Huang et al., SIDA, the paper that introduced SID_Set"),
}
