"""What holds for the whole process: the version, the one provider, and switches."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from nncc.errors import NnccWarning, printable
from nncc.onnxruntime.errors import WrongValue

VERSION = "1.32.0"
"""Of the API that is followed. The folder `site` states it too."""
CPU = "CPUExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None

_global_threads = 0


def get_available_providers() -> list[str]:
    return [CPU]


get_all_providers = get_available_providers


def check_providers(providers: Providers, provider_options: ProviderOptions) -> None:
    """The CPU runs everything, so other providers and their options only earn a warning."""
    if isinstance(providers, str):
        providers = [providers]
    if providers and provider_options is not None and len(providers) != len(provider_options):
        raise WrongValue(f"there are {len(providers)} providers, but {len(provider_options)} provider_options")
    for name in dict.fromkeys(map(_provider_name, providers or ())):
        if name != CPU:
            # Python shows a warning once for each place and text, so the place is not the caller's.
            message = f"Specified provider '{printable(name)}' is not in available provider names; nncc runs on the CPU"
            warnings.warn(message, NnccWarning, stacklevel=1)


def _provider_name(provider: object) -> str:
    match provider:
        case str(name) | (str(name), Mapping()):
            return name
    raise WrongValue(f"a provider is a name, or a pair of a name and a dict, not {provider!r}")


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"nncc, standing in for ONNX Runtime {VERSION}"


def set_seed(seed: int) -> None:
    from nncc.interpreter.numerical import seed_draws

    seed_draws(seed)


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    global _global_threads
    _global_threads = intra_op_num_threads


def global_threads() -> int:
    return _global_threads


def do_nothing(*arguments: object, **keywords: object) -> None:
    """nncc has no log, telemetry, libraries to load or allocators to choose, and no device to wait for."""


set_default_logger_severity = set_default_logger_verbosity = do_nothing
enable_telemetry_events = disable_telemetry_events = do_nothing
preload_dlls = create_and_register_allocator = do_nothing
