"""Time the import, the first fit ever (compiling included) and a later process's first fit.

The unit is the time that `import sklearn.cluster, sklearn.decomposition` takes.
"""

import compileall
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from .harness import NoResult, command_line, in_child, seconds, select
from .subjects import SUBJECTS, Subject, synthetic

SKLEARN = "import sklearn.cluster, sklearn.decomposition"
GOALS = {"import": 0.5, "first ever": 4, "later": 0.5}


def import_seconds(statement: str, after: str = "pass") -> float:
    """Best of three, each in a bare interpreter that has run `after` and nothing else."""
    timer = f"from time import time; {after}; start = time(); {statement}; print(time() - start)"
    return min(float(subprocess.check_output([sys.executable, "-c", timer])) for _ in range(3))


def first_fit(subject: Subject) -> float:
    X = synthetic(500, 20)
    model = subject.build(subject.ours)
    return seconds(lambda: model.fit(X))


def show(name: str, stage: str, time: float, unit: float) -> None:
    verdict = "met" if time / unit < GOALS[stage] else "SHORT"
    figures = f"{time:6.2f} s {time / unit:6.2f} units (goal {GOALS[stage]:g}: {verdict})"
    print(f"{name:12}{stage:12}{figures}", flush=True)


def main() -> None:
    names = select(SUBJECTS, command_line(__doc__).parse_args().patterns)
    compileall.compile_dir(Path(__file__).parents[1] / "skunsup", quiet=1)  # As pip does.
    unit = import_seconds(SKLEARN)
    print(f"One unit is {unit:.2f} s.")
    show("skunsup", "import", import_seconds("import skunsup", after=SKLEARN), unit)
    for name in names:
        with TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
            try:
                for stage in "first ever", "later":
                    show(name, stage, in_child(first_fit, SUBJECTS[name]), unit)
            except NoResult as reason:
                print(f"{name:12}{reason}")


if __name__ == "__main__":
    main()
