"""Loading a CSV of a million rows and 50 columns, beside `pandas.read_csv` alone.

python -m benchmarks.csv_loading
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.measuring import apart, print_table

BLOCK, BLOCKS, TURNS = 10_000, 100, 3


def write(file: Path) -> None:
    rng = np.random.default_rng(0)
    block = pd.DataFrame(rng.normal(size=(BLOCK, 47)).round(4)).add_prefix("x")
    texts = {"colour": ["red", "green", "blue"], "site": [f"site {n}" for n in range(100)], "label": ["no", "yes"]}
    block = block.assign(**{name: rng.choice(words, BLOCK) for name, words in texts.items()})
    header, _, rows = block.to_csv(index=False).partition("\n")
    file.write_text(f"{header}\n{rows * BLOCKS}")


def cost(reader: str, path: str) -> tuple[float, float]:
    """CPU seconds, and the peak in MB beyond the libraries."""
    import monna

    trial = monna.Trial(dataset={"name": "csv", "path": path, "label": "label", "client": "site"})
    before, start = _megabytes("VmRSS"), time.process_time()
    pd.read_csv(path) if reader == "pandas" else trial.load_data()
    return time.process_time() - start, _megabytes("VmHWM") - before


def _megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1000


if __name__ == "__main__":
    from benchmarks import csv_loading

    with TemporaryDirectory() as folder:
        write(file := Path(folder, "large.csv"))
        pairs = [[apart(csv_loading.cost, reader, str(file)) for reader in ("pandas", "monna")] for _ in range(TURNS)]
    rows = [
        [f"{theirs:.1f}", f"{own:.1f}", f"{own / theirs:.2f}", f"{their_peak:.0f}", f"{own_peak:.0f}"]
        for (theirs, their_peak), (own, own_peak) in pairs
    ]
    print_table(["pandas, CPU seconds", "monna", "Ratio", "pandas, peak MB", "monna"], rows)
