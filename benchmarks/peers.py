"""Accuracy, time and memory beside the peers, on IBSR: `python -m benchmarks.peers [TOOL ...]`."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.tools import TOOLS

HERE = Path(__file__).parent


def peer_python(name: str = "peer") -> Path:
    """The interpreter of some peers' environment, which is made on first use."""
    environment = HERE.parent / f".venv-{name}s"
    python = environment / "bin" / "python"
    if not python.exists():
        venv.create(environment, with_pip=True)
    subprocess.run(
        [python, "-m", "pip", "install", "-qr", HERE / f"{name}-requirements.txt"], check=True
    )
    return python


def measure(python: Path | str, tool: str, scan: datasets.Scan) -> list[float] | None:
    """Dice for each tissue, seconds and MB, or `None` if the tool fails."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(source, image=scan.channels[0], mask=scan.mask, spacing=scan.spacing)
        command = [python, HERE / "tools.py", tool, source, target]
        if (run := subprocess.run(command, capture_output=True, text=True)).returncode:
            print(f"{tool} failed on {scan.name}: {run.stderr.strip()[-200:]}", file=sys.stderr)
            return None
        result = np.load(target)
        if len(np.unique(result["labels"][scan.mask])) < 3:
            return None
        return [
            *datasets.numbered_dice(result["labels"], scan),
            result["seconds"],
            result["peak_mb"],
        ]


def main() -> None:
    """Print one row for each tool, which has all cores to itself."""
    scans, python = [scan.cropped() for scan in datasets.ibsr()], peer_python()
    # Compiling would count towards our peak memory.
    for ours in list(TOOLS.values())[:2]:
        ours(scans[0].channels[0], None, scans[0].spacing)
    print(
        "| Tool | Dice CSF / GM / WM | Mean | Median time | Against ours | Peak memory | Failed |"
    )
    print("|---|---|---|---|---|---|---|")
    our_seconds = None
    for tool in sys.argv[1:] or TOOLS:
        interpreter = sys.executable if tool.startswith("napari-ihmrf") else python
        rows = np.array(
            [row for scan in scans if (row := measure(interpreter, tool, scan))]
        ).reshape(-1, 5)
        dice, (seconds, peak_mb) = rows[:, :3].mean(axis=0), np.median(rows[:, 3:], axis=0)
        our_seconds = our_seconds or seconds
        print(
            f"| {tool} | {' / '.join(f'{each:.2f}' for each in dice)} | {dice.mean():.2f} | "
            f"{seconds:.2f} s "
            f"| {seconds / our_seconds:.1f} | {peak_mb:.0f} MB | {len(scans) - len(rows)} of "
            f"{len(scans)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
