"""Cached machine code is never stale, and never needed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skunsup

SOURCES = {
    "deep/constant.py": "FACTOR = 2\n",
    "deep/inlined.py": """
from skunsup._core.deep.constant import FACTOR
from skunsup._core.simd.jit import inline

@inline
def scaled(x):
    return FACTOR * x
""",
    "top/compiled.py": """
from skunsup._core.deep.inlined import (
    scaled,
)
from skunsup._core.simd.jit import kernel

@kernel
def answer(x):
    return scaled(x)
""",
}
CALL = """
from skunsup._core.top.compiled import answer
print(answer(10), "cached" if answer.stats.cache_hits else "compiled")
"""
# Files stop growing where numba's index is whole and its machine code is not.
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"


@pytest.fixture
def core(tmp_path):
    """A copy of the package's lowest layer, with a kernel that imports from another folder."""
    core, original = tmp_path / "skunsup" / "_core", Path(skunsup.__file__).parent / "_core"
    shutil.copytree(original / "simd", core / "simd", ignore=shutil.ignore_patterns("__pycache__"))
    (core.parent / "__init__.py").touch()
    for name, text in SOURCES.items():
        (core / name).parent.mkdir(exist_ok=True)
        (core / name).write_text(text)
    return core


def call(core, first=""):
    root = core.parents[1]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(root / "cache")}
    command = [sys.executable, "-B", "-c", first + CALL]
    return subprocess.check_output(command, cwd=root, env=environment, text=True).strip()


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_an_edit_to_anything_that_a_kernel_imports_compiles_it_again(core):
    assert [call(core), call(core)] == ["20 compiled", "20 cached"]
    edit(core / "deep/constant.py", "2", "3")
    assert call(core) == "30 compiled"
    edit(core / "deep/inlined.py", "FACTOR * x", "FACTOR + x")
    assert call(core) == "13 compiled"


@pytest.mark.skipif(sys.platform == "win32", reason="no limit on the size of files")
def test_a_full_disk_stops_nothing_and_leaves_no_stale_code(core):
    assert call(core) == "20 compiled"
    edit(core / "deep/constant.py", "2", "3")
    assert call(core, FULL_DISK) == "30 compiled"
    assert call(core) == "30 compiled"
