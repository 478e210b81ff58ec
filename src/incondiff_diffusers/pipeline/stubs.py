"""The three small files through which diffusers loads a checkpoint in a process that has not imported this package."""

import json
from pathlib import Path
from typing import Any

from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler

PACKAGE, PIPELINE, STUB = "incondiff_diffusers", "InConDiffInpaintPipeline", "incondiff_pipeline"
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
    index_file.write_text(json.dumps(index, indent=2, sort_keys=True) + "\n")


def installed(index: dict[str, Any]) -> dict[str, Any]:
    """An index of ours with the installed modules in place of the stubs, so that none of its files is run."""
    if index.get("_class_name") not in (PIPELINE, [STUB, PIPELINE]):
        return index
    modules = {name: [_MODULES[index[name][1]], index[name][1]] for name in _own_components(index)}
    return index | modules | {"_class_name": PIPELINE}


def _own_components(index: dict[str, Any]) -> list[str]:
    return [name for name in ("transformer", "scheduler") if (index.get(name) or [None])[-1] in _MODULES]
