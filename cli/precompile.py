"""Compiles all numba kernels into their cache. A wheel's build and `make setup` run `python -m fewfix.cli.precompile`.

It calls each top-level function of fewfix whose name is `precompile_*kernels`. Such a function takes no arguments, and
calls kernels with the argument types of real input. Its module may import only the `build-system` requirements.
"""

import re
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

_ROOT_DIRECTORY = Path(__file__).parents[1]
_PRECOMPILE_FUNCTION = re.compile(r"^def (precompile_\w*kernels)\(\)", re.MULTILINE)


def find_precompile_functions() -> Iterator[Callable[[], None]]:
    for marker_path in sorted(_ROOT_DIRECTORY.glob("*/py.typed")):
        for path in sorted(marker_path.parent.rglob("*.py")):
            module_name = ".".join(("fewfix", *path.relative_to(_ROOT_DIRECTORY).with_suffix("").parts))
            for function_name in _PRECOMPILE_FUNCTION.findall(path.read_text(encoding="utf-8")):
                yield getattr(import_module(module_name.removesuffix(".__init__")), function_name)


def main() -> None:
    for precompile_function in find_precompile_functions():
        precompile_function()


if __name__ == "__main__":
    main()
