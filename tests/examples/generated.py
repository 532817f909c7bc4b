"""The examples' CRDs and roles. `python -m tests.examples.generated` writes them anew."""

import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
SAMPLES = {
    "shop": ["sample.yaml"],
    "replicator": ["sample.yaml"],
    "clusters": ["sample.yaml", "stand-in.yaml"],
    "database": ["sample.yaml"],
}


def printed(name):
    """What the command prints, by the file that ships it. The Deployment is left out, since no image is published."""
    command = [sys.executable, "-m", "reconcilekit", "manifests", f"{name}.py", "--image", f"{name}:1"]
    done = subprocess.run(
        [*command, "-f", *SAMPLES[name]], cwd=EXAMPLES / name, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    crd, *rbac, deployment = done.stdout.split("---\n")
    return {"crd.yaml": crd, "rbac.yaml": "---\n".join(rbac)}, deployment


if __name__ == "__main__":
    for name in SAMPLES:
        for file, text in printed(name)[0].items():
            (EXAMPLES / name / file).write_text(text)
