import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from salvage.core.storage import Connections
from salvage.errors import InputError


@pytest.fixture
def folder(tmp_path):
    return Connections().locate(tmp_path)


def test_exactly_one_of_many_writers_creates_a_file(folder):
    for round_ in range(20):
        file = folder / f"new/{round_}"
        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(file.create, [bytes([writer]) * 9999 for writer in range(8)]))
        assert sum(won) == 1
        assert file.read() == bytes([won.index(True)]) * 9999
    assert len((folder / "new").children()) == 20


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/etc/passwd"])
def test_no_name_leads_out_of_a_folder(folder, name):
    with pytest.raises(InputError, match="leads outside"):
        folder / name


def test_a_folder_with_glob_characters_in_its_name_is_only_itself(tmp_path, folder):
    (folder / "out1/kept").replace(b"other")
    file = folder / "out[1]/kept"
    file.replace(b"own")
    assert file.read() == b"own"
    assert file.parent.children() == [file]
    file.parent.remove()
    assert [path.name for path in tmp_path.iterdir()] == ["out1"]
    assert (folder / "out1/kept").read() == b"other"


def refuse_links(number):
    def link(source, target):
        raise OSError(number, os.strerror(number))

    return link


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOTSUP, errno.EPERM])
def test_exactly_one_writer_wins_on_a_filesystem_without_hard_links(folder, monkeypatch, number):
    monkeypatch.setattr(os, "link", refuse_links(number))
    file = folder / "new/file"
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(file.create, [bytes([writer]) * 9999 for writer in range(8)]))
    assert sum(won) == 1
    assert file.read() == bytes([won.index(True)]) * 9999
    assert file.parent.children() == [file]


def test_a_writer_whose_link_was_made_wins_although_nfs_reports_a_failure(folder, monkeypatch):
    link = os.link

    def link_twice(source, target):
        link(source, target)
        link(source, target)

    monkeypatch.setattr(os, "link", link_twice)
    assert (folder / "file").create(b"same")
    assert not (folder / "file").create(b"same")
