"""The options of a session and of a run. Those that only tune speed or logs are kept, and have no effect."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from nncc.errors import quoted
from nncc.onnxruntime import errors
from nncc.onnxruntime.environment import do_nothing, global_threads

_UNHONOURED_ENTRIES = {
    "optimization.enable_gelu_approximation": "0",
    "mlas.qnbit.force_fp32": "0",
    "session.gqa_value_layout": "BNSH",
    "session.save_model_format": "ONNX",
    "session.compile_only": "0",
    "session.disable_cpu_ep_fallback": "0",
    "ep.context_enable": "0",
}
"""Each with the value that asks for nothing. Any other changes results, or what a session is."""


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfo:
    __init__ = do_nothing


class OrtArenaCfg:
    __init__ = do_nothing


def _refusal(what: str, way_out: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise errors.NotImplemented(f"nncc does not take {what}; {way_out}")

    return refuse


@dataclass(slots=True, kw_only=True, eq=False)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self.entries:
            raise errors.WrongUse(f"{type(self).__name__} does not have configuration with key {quoted(key)}")
        return self.entries[key]


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions(_Options):
    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._entry
    add_active_adapter = _refusal("LoRA adapters", "merge the adapter into the model's weights")


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions(_Options):
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    fixed_sizes: dict[str, int] = field(default_factory=dict)

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._entry
    add_free_dimension_override_by_denotation = do_nothing
    register_custom_ops_library = _refusal("libraries of custom operators", "export the model without them")
    add_initializer = _refusal("weights from outside the model", "save them with it")
    add_external_initializers = add_initializer
    add_external_initializers_from_files_in_memory = add_initializer

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.fixed_sizes[name] = size

    @property
    def threads(self) -> int | None:
        """None leaves the choice to nncc."""
        count = self.intra_op_num_threads if self.use_per_session_threads else global_threads()
        return count if count > 0 else None

    def check_entries(self) -> None:
        for key, neutral in _UNHONOURED_ENTRIES.items():
            if (value := self.entries.get(key, neutral)) != neutral:
                raise errors.NotImplemented(f"nncc does not honour {key} = {quoted(value)}; leave that entry out")
