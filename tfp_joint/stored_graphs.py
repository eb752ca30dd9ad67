"""A TensorFlow program that is traced and compiled once, and then read from the cache by later processes.

XLA's own disk cache finds a program by its function's name, which tracing numbers afresh. So the graph is stored too,
under names of its own. XLA reads and writes a scratch folder, and only checked entries are copied into that.
"""

import json
import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfp_joint import cache


def make_scratch(place: Path) -> Path:
    """Point XLA at a new folder. TensorFlow reads this setting when it starts."""
    scratch = Path(tempfile.mkdtemp(".scratch", dir=place))
    os.environ["TF_XLA_FLAGS"] = f'{os.environ.get("TF_XLA_FLAGS", "")} --tf_xla_persistent_cache_directory="{scratch}"'
    return scratch


class StoredGraph:
    """Takes a flat list of tensors, and gives one."""

    def __init__(self, tf: Any, context: Any, trace: Callable[[], Any], entry: Path, scratch: Path) -> None:
        """`context` is TensorFlow's eager context, and `trace` gives the concrete function."""
        self._context, self._entry, self._scratch, self._files = context, entry, scratch, cache.read(entry)
        library = tf.compat.v1.GraphDef().library
        if not {"graph", "about"} <= self._files.keys():
            self._files = _export(tf, trace(), library)
            self._unsaved = True
        else:
            self._unsaved = False
            library.ParseFromString(self._files["graph"])
        self._name, self.structure, self._count = json.loads(self._files["about"])
        self._compiled = {name: x for name, x in self._files.items() if name.endswith(".pb")}
        with suppress(OSError):
            for name, content in self._compiled.items():
                (draft := scratch / f"{secrets.token_hex(8)}.part").write_bytes(content)
                draft.replace(scratch / Path(name).name)
        for function in library.function:
            if not context.has_function(function.signature.name):
                context.add_function_def(function)

    def __call__(self, tensors: list[Any]) -> list[Any]:
        outputs = self._context.call_function(self._name.encode(), tensors, self._count)
        if self._unsaved:
            self._unsaved = False
            with suppress(OSError):
                own = [x for x in self._scratch.glob("*.pb") if self._name.encode() in x.read_bytes()]
                self._compiled = {x.name: x.read_bytes() for x in own}
                cache.write(self._entry, self._files | self._compiled)
        while self._compiled:
            with suppress(OSError, KeyError):
                (self._scratch / Path(self._compiled.popitem()[0]).name).unlink()
        return list(outputs)


def _export(tf: Any, concrete: Any, library: Any) -> dict[str, bytes]:
    """Fill the `library` with the function and all that it calls, renamed."""
    library.function.extend([*concrete.graph.as_graph_def().library.function, concrete.function_def])
    suffix = f"_{secrets.token_hex(8)}"
    for function in library.function:
        function.signature.name += suffix
        for value in (x for node in function.node_def for x in node.attr.values()):
            for reference in [value.func] if value.HasField("func") else value.list.func:
                reference.name += suffix
    structure = tf.nest.map_structure(lambda _: 0, concrete.structured_outputs)
    about = library.function[-1].signature.name, structure, len(concrete.outputs)
    return {"graph": library.SerializeToString(), "about": json.dumps(about).encode()}
