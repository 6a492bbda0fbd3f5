"""Run the CUDA tests and benchmarks, offline, and write the tables of doc/gpu.md.

python -m benchmarks.gpu
python -m benchmarks.gpu --device torch:cpu --skip-tests
"""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # before SciPy loads, for scikit-learn to take tensors

import argparse
import re
import subprocess
import sys
import warnings
from pathlib import Path

import torch

from benchmarks import gpu_hmm, gpu_mixture
from benchmarks.gpu_timing import Machine

ROOT = Path(__file__).resolve().parents[1]


def run_tests(device):
    """Run the tests of one device, and of the kernels; stop if any fails."""
    chosen = "torch:cpu" if device.type == "cpu" else "cuda"
    environment = {k: v for k, v in os.environ.items() if k != "SCIPY_ARRAY_API"}
    options = "-q", "-n", "auto", "--maxprocesses", "12", "-k", f"{chosen} or test_triton"
    command = sys.executable, "-m", "pytest", *options
    subprocess.run(command, cwd=ROOT, env=environment, check=True)


def markdown(rows):
    """Print each row as it comes, and return the table."""
    lines = []
    for row in rows:
        new = [row.values()] if lines else [row, ["---"] * len(row), row.values()]
        lines += [f"| {' | '.join(cells)} |" for cells in new]
        print(*lines[-len(new) :], sep="\n", flush=True)
    return "\n".join(lines)


def write(page, name, text):
    """Replace what stands between a pair of the page's markers."""
    pattern = f"(<!-- begin {name} -->\n).*(<!-- end {name} -->)"
    replaced, count = re.subn(
        pattern, lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text(), flags=re.S
    )
    if not count:
        raise SystemExit(f"{page} has no '<!-- begin {name} -->' and '<!-- end {name} -->'.")
    page.write_text(replaced)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cuda", help="cuda, cuda:<number> or torch:cpu")
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--page", type=Path, default=ROOT / "doc" / "gpu.md")
    arguments = parser.parse_args()
    device = torch.device(arguments.device.removeprefix("torch:"))
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device. Try --device torch:cpu.")
    if not arguments.skip_tests:
        run_tests(device)
    warnings.simplefilter("ignore")  # the fits stop at max_iter on purpose
    machine = Machine(arguments.device, device)
    print(machine.description)
    tables = [markdown(suite.rows(machine)) for suite in (gpu_mixture, gpu_hmm)]
    write(arguments.page, device.type, "\n\n".join([machine.description, *tables]))


if __name__ == "__main__":
    main()
