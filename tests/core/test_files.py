import pytest

from sofake.core.errors import SofakeError
from sofake.core.files import atomic, atomic_folder
from sofake.core.text import markdown_text, spreadsheet_text
from sofake.core.version import FORMAT_VERSION, check_format


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), atomic(tmp_path / "file") as partial:
        partial.write_text("half")
        raise OSError("full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_folder_of_the_users_is_never_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SofakeError, match="did not write"), atomic_folder(tmp_path):
        pass
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(SofakeError, match="Upgrade"):
        check_format(FORMAT_VERSION + 1, "it")


def test_text_stays_text():
    assert (
        markdown_text("<b>a|b</b>\n# [x](http://y) _z_ a_b") == r"&lt;b&gt;a\|b&lt;/b&gt; \# \[x\](http\://y) \_z\_ a_b"
    )
    assert [spreadsheet_text(value) for value in ("=1+1", " @x", "a=b", -1)] == ["'=1+1", "' @x", "a=b", -1]
