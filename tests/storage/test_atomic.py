import errno
import os
import subprocess
import sys

import pytest

from dualsvm.errors import InputError
from dualsvm.storage.atomic import check_writable, write_text

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(save, monkeypatch, fault):
    def fail(descriptor):
        raise fault

    path = save("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        write_text(path, "new")
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_a_process_that_dies_in_a_write_leaves_the_earlier_file(save):
    path = save("old")
    script = (
        "import os, sys\nfrom dualsvm.storage.atomic import replacing\n"
        "with replacing(sys.argv[1]) as f: f.write(b'new'); f.flush(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert path.read_text() == "old"


@posix_only
def test_permissions_and_links_are_kept(save, tmp_path):
    path, link, new = save("old"), tmp_path / "link", tmp_path / "new"
    write_text(new, "")
    assert new.stat().st_mode == path.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    write_text(link, "é\n")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("é\n".encode(), 0o640)
    assert link.is_symlink()


def test_a_destination_is_checked_without_a_trace(tmp_path):
    check_writable(tmp_path / "model")
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(InputError, match="no folder"):
        check_writable(tmp_path / "absent" / "model")
    with pytest.raises(InputError, match="is a folder"):
        check_writable(tmp_path)
