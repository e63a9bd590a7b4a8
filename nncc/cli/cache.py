"""`nncc cache`."""

from typing import Annotated

import typer

from nncc.cli.tables import spelt_bytes
from nncc.errors import NnccError, printable


def command(clear: Annotated[bool, typer.Option("--clear", help="Remove all that it holds.")] = False) -> None:
    """Show where compiled models are kept and how much room they take, or clear that."""
    from nncc import limits
    from nncc.execution import cache

    try:
        folder = cache.folder()
    except RuntimeError:
        raise NnccError("this user has no home folder, and so no cache; set NNCC_CACHE_DIR to have one") from None
    print(printable(f"folder: {folder}"))
    if clear:
        files = cache.listing()
        left = [file for file in files if not cache.remove(file.name)]
        print(f"removed: {spelt_bytes(sum(file.nbytes for file in files) - sum(file.nbytes for file in left))}")
        if left and cache.listing():
            raise NnccError(f"{folder}: {len(left)} files cannot be removed; they are in use, or not this user's")
    files = cache.listing()
    models, kernels = (sum(file.name.startswith(kind) for file in files) for kind in ("model-", "kernel-"))
    print(f"holds: {spelt_bytes(sum(file.nbytes for file in files))}; models: {models}, kernels: {kernels}")
    bound = spelt_bytes(limits.CACHE_BYTES.value) if cache.is_on() else "the cache is off"
    print(f"bound: {bound} ({limits.CACHE_BYTES.variable})")
