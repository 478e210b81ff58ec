"""The small files through which diffusers loads a checkpoint in a process that has not imported this package."""

import json
from pathlib import Path
from typing import Any

from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler

PACKAGE, PIPELINE, STUB = "incondiff_diffusers", "InConDiffInpaintPipeline", "incondiff_pipeline"
BLOCKS, BLOCKS_STUB = "InConDiffInpaintBlocks", "incondiff_blocks"
_MODULES = {part.__name__: part.__module__ for part in (InConDiffTransformer2DModel, InConDiffScheduler)}
_SOURCE = '''"""For `trust_remote_code=True`. The package incondiff-diffusers must be installed."""

from {package} import {names}
'''


def write_stubs(index_file: Path) -> None:
    """Point a saved `model_index.json` at files beside it, which only import the installed classes."""
    folder, index = index_file.parent, json.loads(index_file.read_bytes())
    if index["_class_name"] != PIPELINE:  # A subclass is not in this package.
        return
    (folder / f"{STUB}.py").write_text(_SOURCE.format(package=PACKAGE, names=PIPELINE))
    index["_class_name"] = [STUB, PIPELINE]
    for component in _own_components(index):
        (folder / component).mkdir(exist_ok=True)
        source = _SOURCE.format(package=PACKAGE, names=", ".join(sorted(_MODULES)))
        (folder / component / f"{PACKAGE}.py").write_text(source)
        index[component][0] = PACKAGE
    _write_json(index_file, index)


def write_blocks_stub(index_file: Path) -> None:
    """Let `ModularPipeline.from_pretrained` find our blocks from a saved `modular_model_index.json`."""
    folder, index = index_file.parent, json.loads(index_file.read_bytes())
    if index["_blocks_class_name"] == BLOCKS:  # A subclass is not in this package.
        (folder / f"{BLOCKS_STUB}.py").write_text(_SOURCE.format(package=PACKAGE, names=BLOCKS))
        _write_json(folder / "modular_config.json", {"auto_map": {"ModularPipelineBlocks": f"{BLOCKS_STUB}.{BLOCKS}"}})
    _write_json(index_file, index | {"_class_name": "ModularPipeline"})  # diffusers looks this up among its own.


def installed(index: dict[str, Any]) -> dict[str, Any]:
    """An index of ours with the installed modules in place of the stubs, so that none of its files is run."""
    if index.get("_class_name") not in (PIPELINE, [STUB, PIPELINE]):
        return index
    modules = {name: [_MODULES[index[name][1]], index[name][1]] for name in _own_components(index)}
    return index | modules | {"_class_name": PIPELINE}


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")


def _own_components(index: dict[str, Any]) -> list[str]:
    return [name for name in ("transformer", "scheduler") if (index.get(name) or [None])[-1] in _MODULES]
