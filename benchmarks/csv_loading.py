"""Loading a CSV of a million rows and 50 columns, beside `pandas.read_csv` alone.

python -m benchmarks.csv_loading
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.measuring import apart, print_table

BLOCK, BLOCKS = 10_000, 100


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
        costs = {reader: apart(csv_loading.cost, reader, str(file)) for reader in ("pandas", "monna")}
    print_table(
        ["Reader", "CPU seconds", "Peak MB"], ([name, f"{s:.1f}", f"{mb:.0f}"] for name, (s, mb) in costs.items())
    )
