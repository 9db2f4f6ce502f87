"""The report of `sternway info`."""

from collections import defaultdict

import sternway as sw


def describe_library() -> str:
    kernels = sw.kernels()
    dtypes = defaultdict(list)
    for kernel in kernels:
        dtypes[kernel.backend, kernel.op, kernel.layout].append(kernel.dtype)
    layouts = defaultdict(list)
    for (backend, op, layout), names in sorted(dtypes.items()):
        layouts[backend, op, " ".join(names)].append(layout)

    rows = [("backend", "operator", "layouts", "dtypes")]
    rows += [(backend, op, " ".join(names), types) for (backend, op, types), names in layouts.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        f"version: {sw.__version__}",
        f"instruction set: {sw.instruction_set()}",
        f"threads: {sw.get_num_threads()}",
        f"devices: {' '.join(sw.devices())}",
        f"kernels: {len(kernels)}",
        *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
    ]
    return "\n".join(lines) + "\n"
