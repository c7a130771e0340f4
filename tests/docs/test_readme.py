"""The README's first example, run as it says."""

import os
import subprocess
import sys
from pathlib import Path

from tests.docs.test_samples import BLOCK, ROOT
from tests.waiting import PATIENCE


def test_the_first_example_prints_what_the_readme_says(server, tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (tmp_path / "photos.py").write_text(BLOCK.search(readme)["code"])
    where = {"cwd": tmp_path, "env": {**os.environ, "TENURE_ADDRESS": server.address}}
    command = [Path(sys.executable).with_name("tenure"), "worker", "photos:app"]
    with subprocess.Popen(command, **where) as worker:
        try:
            printed = subprocess.check_output([sys.executable, "photos.py"], text=True, **where)
        finally:
            worker.terminate()
        assert worker.wait(PATIENCE) == 0
    assert f"prints {printed}" in readme
