"""`InferenceSession`, over a `Model`."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nncc import api
from nncc.errors import NnccError, NnccWarning, quoted, suggestion
from nncc.files import FilePath, replacing
from nncc.onnxruntime import errors
from nncc.onnxruntime.binding import IOBinding
from nncc.onnxruntime.ends import NodeArg, node_arg, type_name
from nncc.onnxruntime.environment import CPU, ProviderOptions, Providers, check_providers, do_nothing
from nncc.onnxruntime.options import RunOptions, SessionOptions
from nncc.onnxruntime.values import OrtValue
from nncc.runtime import Model

_NO_VERSION = 2**63 - 1


class ModelMetadata(NamedTuple):
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: FilePath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        """The other keywords choose among ONNX Runtime's optimisers and fallbacks."""
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise errors.WrongType(f"a model is a path or bytes, not a {type(path_or_bytes).__name__}")
        # Programs read these, although they are private in ONNX Runtime too.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._providers = [CPU]

        check_providers(providers, provider_options)
        self._sess_options.check_entries()
        if self._sess_options.enable_profiling:
            warnings.warn("nncc writes no profile; use `nncc bench --profile`", NnccWarning, stacklevel=2)
        try:
            self._compiled = _compiled(path_or_bytes, self._sess_options)
        except NnccError as error:
            is_missing = self._model_path is not None and not os.path.exists(self._model_path)  # noqa: PTH110
            raise (errors.NoSuchFile(*error.args) if is_missing else errors.translated(error)) from None
        self._header = self._compiled.header
        self._input_dtypes = {port.name: port.dtype for port in self._header.inputs}
        self._required_inputs = {port.name for port in self._header.inputs if "optional" not in port.containers}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if run_options and run_options.terminate:
            raise errors.Fail("the run was not started, because its terminate flag is set")
        feeds = self._feeds(input_feed)
        try:
            results = self._compiled.run(feeds)
        except NnccError as error:
            raise errors.translated(error) from None
        try:
            return [results[name] for name in output_names or results]
        except KeyError as unknown:
            name = str(unknown.args[0])
            raise errors.InvalidArgument(f"there is no output {quoted(name)}{suggestion(name, results)}") from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """The callback gets the results, `user_data` and the text of an error."""
        feeds = self._feeds(input_feed)

        def run_and_report() -> None:
            try:
                results, fault = self.run(output_names, feeds, run_options), ""
            except NnccError as error:
                results, fault = [], str(error)
            callback(results, user_data, fault)

        threading.Thread(target=run_and_report).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding.run_in(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(port, self._header.description) for port in self._header.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(port, self._header.description) for port in self._header.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Weights are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        description = self._header.description
        return ModelMetadata(
            custom_metadata_map=self._compiled.metadata,
            description=description.notes,
            domain=description.domain,
            graph_description=description.graph_notes,
            graph_name=description.graph_name,
            producer_name=description.producer,
            version=_NO_VERSION if description.version is None else description.version,
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        check_providers(providers, provider_options)

    def end_profiling(self) -> str:
        return ""

    enable_fallback = disable_fallback = do_nothing

    def _feeds(self, input_feed: Mapping[str, Any]) -> dict[str, Any]:
        """A `Model` converts an array of another type, where ONNX Runtime converts only lists."""
        if not isinstance(input_feed, Mapping):
            raise errors.WrongType(f"the feeds are a dict by input name, not a {type(input_feed).__name__}")
        if missing := self._required_inputs - input_feed.keys():
            fed = ", ".join(quoted(str(name)) for name in input_feed) or "none"
            raise errors.WrongValue(f"Required inputs ({sorted(missing)}) are missing; the feeds are {fed}")
        feeds = {}
        for name, given in input_feed.items():
            feed = given.held if isinstance(given, OrtValue) else given
            if isinstance(feed, np.ndarray) and name in self._input_dtypes and feed.dtype != self._input_dtypes[name]:
                types = f"{type_name(self._input_dtypes[name])}, but is a {type_name(feed.dtype)}"
                raise errors.InvalidArgument(f"input {quoted(name)} must be a {types}; convert it with astype")
            if feed is not None:
                feeds[name] = feed
        return feeds


def _compiled(source: FilePath | bytes, options: SessionOptions) -> Model:
    model = api.compile(source, threads=options.threads)
    if shapes := _fixed_shapes(model, options.fixed_sizes):
        model = api.compile(source, threads=options.threads, input_shapes=shapes)
    if options.optimized_model_filepath:
        from nncc.jobs.conversion import convert

        with replacing(Path(options.optimized_model_filepath), ".onnx") as draft:
            convert(source, draft, verify=False)
    return model


def _fixed_shapes(model: Model, sizes: Mapping[str, int]) -> dict[str, Any]:
    """Of the inputs that have one of these named sizes."""
    ends = (node_arg(port, model.header.description) for port in model.header.inputs)
    named = [end for end in ends if not sizes.keys().isdisjoint(end.shape)]
    return {end.name: [sizes.get(str(size), size) for size in end.shape] for end in named}
