"""The command aligns on one thread while another imports torch."""

import subprocess
import sys

import pytest
from PIL import Image

from helpers.figures import pure, shot

pytestmark = pytest.mark.slow

# torch is held half imported, as an empty module, until the work that was given to other threads is done.
HELD_IMPORT = """
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.machinery import SourceFileLoader
from threading import Event

futures, importing, submit, execute = [], Event(), ThreadPoolExecutor.submit, SourceFileLoader.exec_module

def submit_late(pool, work, *arguments, **options):
    futures.append(submit(pool, lambda: (importing.wait(30), work(*arguments, **options))[1]))
    return futures[-1]

def execute_late(loader, module):
    if module.__name__ == "torch":
        module.__getattr__ = lambda name: sys.exit(f"torch.{name} was read during the import")
        importing.set()
        wait(futures)
        del module.__getattr__
    execute(loader, module)

ThreadPoolExecutor.submit, SourceFileLoader.exec_module = submit_late, execute_late
from incondiff_diffusers.cli import main
sys.exit(main() or not importing.is_set())
"""


def test_nothing_looks_into_torch_while_it_is_imported(tmp_path):
    (tmp_path / "views").mkdir()
    photo = shot(60, [150])
    for name, picture in {"photo": photo, "mask": pure(photo), "views/a": shot(70), "views/b": shot(45)}.items():
        Image.fromarray(picture).save(tmp_path / f"{name}.png")
    line = "inpaint photo.png --mask mask.png --context views --keep-strangers -o out.png"
    done = subprocess.run(
        [sys.executable, "-c", HELD_IMPORT, *line.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "chose views/" in done.stdout and Image.open(tmp_path / "out.png").size == (220, 160)
