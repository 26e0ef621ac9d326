"""Stores a release's interface and some half-done runs in tests/stored/release-COMMIT: store_release.py COMMIT."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

SCRIPTS = Path(__file__).parent.resolve()


def main(commit: str) -> None:
    target = SCRIPTS.parent / "tests" / "stored" / f"release-{commit}"
    if target.exists():
        sys.exit(f"{target} exists. What a release has stored is never rewritten.")
    archive = subprocess.check_output(["git", "archive", commit], cwd=SCRIPTS.parent)
    with TemporaryDirectory() as release, TemporaryDirectory() as made:
        tarfile.open(fileobj=io.BytesIO(archive)).extractall(release, filter="data")
        # The release comes before the installed package on the path, and computes on one CPU thread.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SELFSUM_")}
        environment |= {"PYTHONPATH": release, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        description = subprocess.check_output([sys.executable, SCRIPTS / "interface.py"], cwd=made, env=environment)
        Path(made, "interface.json").write_bytes(description)
        subprocess.run([sys.executable, SCRIPTS / "begin_runs.py"], cwd=made, env=environment, check=True)
        shutil.copytree(made, target)
    target.chmod(0o755)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
