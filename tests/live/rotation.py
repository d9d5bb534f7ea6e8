"""Rotating a file with the real logrotate."""

import subprocess
import tempfile
from pathlib import Path

from tests.live.servers import program


def logrotate(path, *options):
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "logrotate.conf")
        config.write_text("\n".join([f"{path.absolute()} {{", "rotate 20", *options, "}\n"]))
        config.chmod(0o644)
        command = [program("logrotate"), "--force", "--state", Path(folder, "state"), config]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
