"""docs/score-your-detector.md, followed as it is written."""

import re
import shlex
import sys
from pathlib import Path

from PIL import ImageFilter

from support.pictures import photo

MANUAL = (Path(__file__).parents[2] / "docs" / "score-your-detector.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_the_manual_leads_from_a_genimage_folder_to_a_latex_table(cli, tmp_path, monkeypatch):
    folders = re.findall(r"^ {6}(\w+/val/\w+)/", MANUAL, re.MULTILINE)
    for seed, folder in enumerate(folders):
        (tmp_path / "GenImage" / folder).mkdir(parents=True)
        blur = ImageFilter.GaussianBlur(2 if folder.endswith("ai") else 0)
        photo(seed, (256, 24)).filter(blur).save(tmp_path / "GenImage" / folder / "0.png")
    [detector] = blocks("python")
    assert len(detector.split("\n")) - detector.split("\n").count("") <= 10
    (tmp_path / "my_detector.py").write_text(detector)
    monkeypatch.delitem(sys.modules, "my_detector", raising=False)

    printed = ""
    for command in "".join(blocks("sh")).splitlines():
        words = shlex.split(command)[1:]
        printed += cli(*(path for word in words for path in (sorted(Path().glob(word)) if "*" in word else [word])))

    [included] = re.findall(r"\\input{(.*)}", blocks("latex")[0])
    table = (tmp_path / f"{included}.tex").read_text()
    assert r"Detector & ADM & BigGAN & mean \\" in table
    assert r"my\_detector:smoothness & \textbf{1.000} & \textbf{1.000} & \textbf{1.000} \\" in table
    assert "format-control" in (tmp_path / "runs/leaderboard-robustness.tex").read_text()
    assert "Too few groups" in printed
