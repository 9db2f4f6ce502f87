import builtins
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, final, overload

from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from sternway._hypothesis import Hypothesis, StreamUpdate, Transcript
from sternway._tensor_array import TensorArray
from sternway._token_span import TokenSpan

class _SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...

_Array: TypeAlias = _SupportsDLPack | ArrayLike
_AnyValue: TypeAlias = _Array | Ragged | SelectedRows
_Out: TypeAlias = _AnyValue | None
_Axes: TypeAlias = int | Sequence[int] | None
_Structured = TypeVar("_Structured", Ragged, SelectedRows)

__version__: str

class Error(Exception): ...
class ValueError(Error, builtins.ValueError): ...
class TypeError(Error, builtins.TypeError): ...
class MemoryError(Error, builtins.MemoryError): ...
class DeviceError(Error, RuntimeError): ...
class PluginError(DeviceError): ...
class PluginNotFoundError(PluginError, FileNotFoundError): ...
class InvalidPluginError(PluginError): ...
class PluginVersionError(PluginError): ...
class PluginStartError(PluginError): ...

class _Value:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    requires_grad: bool
    # None, or a value of this kind; the gradient of a Tensor may also be a SelectedRows.
    grad: Any
    def backward(self, grad: _AnyValue | None = None, *, create_graph: bool = False) -> None: ...
    def to(self, device: Any) -> Self: ...
    def detach(self) -> Self: ...
    def __reduce__(self) -> tuple[Any, ...]: ...

@final
class Tensor(_Value):
    def numpy(self) -> NDArray[Any]: ...
    def tolist(self) -> Any: ...
    def item(self) -> Any: ...
    def __float__(self) -> float: ...
    def __complex__(self) -> complex: ...
    def __int__(self) -> int: ...
    def __bool__(self) -> bool: ...
    def __index__(self) -> int: ...
    def __len__(self) -> int: ...
    def __eq__(self, other: object) -> Any: ...
    def __ne__(self, other: object) -> Any: ...
    def __lt__(self, other: object) -> Any: ...
    def __le__(self, other: object) -> Any: ...
    def __gt__(self, other: object) -> Any: ...
    def __ge__(self, other: object) -> Any: ...
    def __getitem__(self, key: Any) -> Tensor: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __format__(self, spec: str) -> str: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Ragged(_Value):
    def __init__(self, values: _Array, row_splits: _Array) -> None: ...
    @staticmethod
    def from_lengths(values: _Array, lengths: _Array) -> Ragged: ...
    @staticmethod
    def from_padded(padded: _Array, lengths: _Array, batch_first: bool = True) -> Ragged: ...
    def to_padded(self, padding_value: float = 0, batch_first: bool = True) -> Tensor: ...
    @property
    def values(self) -> Tensor: ...
    @property
    def row_splits(self) -> list[list[int]]: ...
    @property
    def lengths(self) -> list[int]: ...
    def __eq__(self, other: object) -> bool: ...
    def __hash__(self) -> int: ...
    def __getitem__(self, key: int) -> Tensor | Ragged: ...
    def __iter__(self) -> Iterator[Tensor | Ragged]: ...
    def __len__(self) -> int: ...

@final
class SelectedRows(_Value):
    def __init__(self, rows: _Array, values: _Array, height: int) -> None: ...
    @property
    def rows(self) -> list[int]: ...
    @property
    def values(self) -> Tensor: ...
    @property
    def height(self) -> int: ...
    def merge(self) -> SelectedRows: ...
    def to_dense(self) -> Tensor: ...
    def __eq__(self, other: object) -> bool: ...
    def __hash__(self) -> int: ...

@final
class _HostBuffer: ...

@final
class _Block:
    def __enter__(self) -> None: ...
    def __exit__(self, *args: object) -> None: ...

@final
class _use_torch_threads:
    def __enter__(self) -> None: ...
    def __exit__(self, *args: object) -> None: ...

def tensor(data: _Array, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor: ...
def empty(shape: int | Sequence[int], dtype: Any = "float32", device: Any = "cpu") -> Tensor: ...
def zeros(shape: int | Sequence[int], dtype: Any = "float32", device: Any = "cpu") -> Tensor: ...
@overload
def assign(x: None, out: object = None) -> None: ...
@overload
def assign(x: TensorArray, out: Sequence[_Out] | None = None) -> TensorArray: ...
@overload
def assign(x: _Structured, out: _Out = None) -> _Structured: ...
@overload
def assign(x: _Array, out: _Out = None) -> Tensor: ...

@final
class Alignment:
    @property
    def paths(self) -> Tensor: ...
    @property
    def scores(self) -> Tensor: ...
    def spans(self, sequence: int) -> list[TokenSpan]: ...
    def __eq__(self, other: object) -> bool: ...
    def __hash__(self) -> int: ...
    def __reduce__(self) -> tuple[Any, ...]: ...

def _alignment(
    paths: Tensor, scores: Tensor, spans: list[list[tuple[int, int, int, float]]]
) -> Alignment: ...
def _subscript(x: Tensor, axes: list[tuple[int, int | None, int]]) -> Tensor: ...
def _is_leaf(x: Tensor) -> bool: ...
def _raw_numpy(x: Tensor) -> NDArray[Any]: ...
def _readable_numpy(x: Tensor) -> NDArray[Any]: ...
def ctc_align(
    log_probs: _Array | Ragged,
    targets: _Array | Ragged,
    input_lengths: _Array | None = None,
    target_lengths: _Array | None = None,
    *,
    blank: int = 0,
    batch_first: bool = False,
    wildcard: int | None = None,
    wildcard_penalty: float = 1.0,
    progress: Callable[[float], object] | None = None,
) -> Alignment: ...
def ctc_greedy_decode(
    log_probs: _Array | Ragged,
    input_lengths: _Array | None = None,
    *,
    blank: int = 0,
    batch_first: bool = False,
    progress: Callable[[float], object] | None = None,
) -> list[list[int]]: ...
def ctc_beam_decode(
    log_probs: _Array | Ragged,
    input_lengths: _Array | None = None,
    *,
    beam_width: int = 16,
    n_best: int = 1,
    blank: int = 0,
    batch_first: bool = False,
    progress: Callable[[float], object] | None = None,
) -> list[list[Hypothesis]]: ...

@final
class _NgramModel:
    def order(self) -> int: ...
    def contains(self, word: str | bytes) -> bool: ...
    def words(self) -> list[str]: ...
    def score(self, sentence: str | bytes, bos: bool, eos: bool) -> float: ...
    def word_scores(self, sentence: str | bytes, bos: bool, eos: bool) -> list[tuple[float, int, bool]]: ...

def _open_ngram_model(path: str) -> _NgramModel: ...
def _read_arpa(name: str, read: Callable[[int], bytes]) -> _NgramModel: ...

@final
class _Hotwords:
    def unspellable(self) -> list[str]: ...

@final
class _DecoderStream:
    def push(self, log_probs: _Array, progress: Callable[[float], object] | None) -> StreamUpdate: ...
    def finish(self) -> list[Transcript]: ...
    def frames(self) -> int: ...

@final
class _CtcDecoder:
    def unit(self) -> str: ...
    def blank(self) -> int: ...
    def check(self, options: dict[str, Any]) -> None: ...
    def compile(self, phrases: Sequence[str], weights: Sequence[float]) -> _Hotwords: ...
    def decode(
        self, log_probs: _Array, options: dict[str, Any], progress: Callable[[float], object] | None
    ) -> list[Transcript]: ...
    def decode_batch(
        self,
        log_probs: Sequence[_Array] | _Array | Ragged,
        input_lengths: _Array | None,
        batch_first: bool,
        options: dict[str, Any],
        progress: Callable[[float], object] | None,
    ) -> list[list[Transcript]]: ...
    def stream(self, options: dict[str, Any], keep_final: bool) -> _DecoderStream: ...

def _ctc_decoder(
    labels: Iterable[str],
    model: _NgramModel | None,
    blank: int | None,
    allowed_words: Iterable[str] | None,
    known_words: Iterable[str] | None,
    unit: str | None,
) -> _CtcDecoder: ...
def devices() -> list[str]: ...
def load_plugin(path: str | bytes | os.PathLike[str]) -> list[str]: ...
def load_operators(path: str | bytes | os.PathLike[str]) -> list[str]: ...
def set_cpu_fallback(enabled: bool) -> None: ...
def get_cpu_fallback() -> bool: ...
def instruction_set() -> str: ...
def stream(stream: Any, device: Any = None) -> _Block: ...
def synchronize(device: Any) -> None: ...
def set_num_threads(n: int) -> None: ...
def get_num_threads() -> int: ...
def empty_cache() -> None: ...
def _as_item(item: object, index: int) -> Any: ...
def _function(name: str) -> Callable[..., Any]: ...
def _hosted(device: str, stream: int, allocate: Callable[[int], object] | None) -> _Block: ...
def _kernels() -> list[tuple[str, str, str, str]]: ...
def _xla_handlers() -> dict[str, object]: ...
def _nest_no_grad(step: int) -> None: ...
def _operators() -> list[tuple[str, str, list[str], list[str], list[str], bool]]: ...
def _stub_types(name: str) -> tuple[dict[str, str], list[str]]: ...

# `make stub` writes the rest from the operators' definitions.
def ctc_loss(
    logits: _AnyValue,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    batch_first: bool = False,
    zero_infinity: bool = False,
    norm_by_times: bool = False,
    out: _Out = None,
) -> Tensor: ...
@overload
def ctc_loss_and_grad(
    logits: Ragged,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    batch_first: bool = False,
    zero_infinity: bool = False,
    norm_by_times: bool = False,
    loss_grad: _AnyValue | None = None,
    out: Sequence[_Out] | None = None,
) -> tuple[Tensor, Ragged]: ...
@overload
def ctc_loss_and_grad(
    logits: _Array,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    batch_first: bool = False,
    zero_infinity: bool = False,
    norm_by_times: bool = False,
    loss_grad: _AnyValue | None = None,
    out: Sequence[_Out] | None = None,
) -> tuple[Tensor, Tensor]: ...
@overload
def ctc_loss_hvp(
    logits: Ragged,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    batch_first: bool = False,
    zero_infinity: bool = False,
    norm_by_times: bool = False,
    loss_grad: _AnyValue | None = None,
    vector: _AnyValue,
    out: Sequence[_Out] | None = None,
) -> tuple[Tensor, Ragged]: ...
@overload
def ctc_loss_hvp(
    logits: _Array,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    batch_first: bool = False,
    zero_infinity: bool = False,
    norm_by_times: bool = False,
    loss_grad: _AnyValue | None = None,
    vector: _AnyValue,
    out: Sequence[_Out] | None = None,
) -> tuple[Tensor, Tensor]: ...
@overload
def ctc_loss_grad(
    saved_grad: Ragged,
    loss_grad: _AnyValue,
    input_lengths: _AnyValue | None = None,
    *,
    batch_first: bool = False,
    norm_by_times: bool = False,
    out: _Out = None,
) -> Ragged: ...
@overload
def ctc_loss_grad(
    saved_grad: _Array,
    loss_grad: _AnyValue,
    input_lengths: _AnyValue | None = None,
    *,
    batch_first: bool = False,
    norm_by_times: bool = False,
    out: _Out = None,
) -> Tensor: ...
def rnnt_loss(
    logits: _AnyValue,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    zero_infinity: bool = False,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
    clamp: float | None = None,
    out: _Out = None,
) -> Tensor: ...
@overload
def rnnt_loss_and_grad(
    logits: Ragged,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    zero_infinity: bool = False,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
    clamp: float | None = None,
    loss_grad: _AnyValue | None = None,
    out: Sequence[_Out] | None = None,
) -> tuple[Tensor, Ragged]: ...
@overload
def rnnt_loss_and_grad(
    logits: _Array,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    zero_infinity: bool = False,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
    clamp: float | None = None,
    loss_grad: _AnyValue | None = None,
    out: Sequence[_Out] | None = None,
) -> tuple[Tensor, Tensor]: ...
def tdt_loss(
    logits: _AnyValue,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    durations: Sequence[int],
    sigma: float = 0.0,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    zero_infinity: bool = False,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
    clamp: float | None = None,
    out: _Out = None,
) -> Tensor: ...
@overload
def tdt_loss_and_grad(
    logits: Ragged,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    durations: Sequence[int],
    sigma: float = 0.0,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    zero_infinity: bool = False,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
    clamp: float | None = None,
    loss_grad: _AnyValue | None = None,
    out: Sequence[_Out] | None = None,
) -> tuple[Tensor, Ragged]: ...
@overload
def tdt_loss_and_grad(
    logits: _Array,
    targets: _AnyValue,
    input_lengths: _AnyValue | None = None,
    target_lengths: _AnyValue | None = None,
    *,
    durations: Sequence[int],
    sigma: float = 0.0,
    blank: int = 0,
    reduction: str = "none",
    from_logits: bool = True,
    zero_infinity: bool = False,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
    clamp: float | None = None,
    loss_grad: _AnyValue | None = None,
    out: Sequence[_Out] | None = None,
) -> tuple[Tensor, Tensor]: ...
@overload
def softmax(x: Ragged, axis: int = -1, *, safe: bool = False, out: _Out = None) -> Ragged: ...
@overload
def softmax(x: _Array, axis: int = -1, *, safe: bool = False, out: _Out = None) -> Tensor: ...
@overload
def log_softmax(x: Ragged, axis: int = -1, *, out: _Out = None) -> Ragged: ...
@overload
def log_softmax(x: _Array, axis: int = -1, *, out: _Out = None) -> Tensor: ...
@overload
def softmax_grad(y: Ragged, out_grad: _AnyValue, axis: int = -1, *, out: _Out = None) -> Ragged: ...
@overload
def softmax_grad(y: _Array, out_grad: _AnyValue, axis: int = -1, *, out: _Out = None) -> Tensor: ...
@overload
def log_softmax_grad(y: Ragged, out_grad: _AnyValue, axis: int = -1, *, out: _Out = None) -> Ragged: ...
@overload
def log_softmax_grad(y: _Array, out_grad: _AnyValue, axis: int = -1, *, out: _Out = None) -> Tensor: ...
@overload
def logsumexp(
    x: Ragged, axis: _Axes = None, keepdim: bool = False, *, out: _Out = None
) -> Ragged | Tensor: ...
@overload
def logsumexp(x: _Array, axis: _Axes = None, keepdim: bool = False, *, out: _Out = None) -> Tensor: ...
@overload
def logsumexp_grad(
    x: Ragged,
    y: _AnyValue,
    out_grad: _AnyValue,
    axis: _Axes = None,
    keepdim: bool = False,
    *,
    out: _Out = None,
) -> Ragged: ...
@overload
def logsumexp_grad(
    x: _Array,
    y: _AnyValue,
    out_grad: _AnyValue,
    axis: _Axes = None,
    keepdim: bool = False,
    *,
    out: _Out = None,
) -> Tensor: ...
def frame(
    x: _Array,
    frame_length: int,
    hop_length: int,
    axis: int = -1,
    *,
    pad: Sequence[int] = (0, 0),
    frames_first: bool = False,
    out: _Out = None,
) -> Tensor: ...
def frame_grad(
    x: _Array,
    out_grad: _Array,
    frame_length: int,
    hop_length: int,
    axis: int = -1,
    *,
    pad: Sequence[int] = (0, 0),
    frames_first: bool = False,
    out: _Out = None,
) -> Tensor: ...
def overlap_add(
    x: _Array, hop_length: int, axis: int = -1, *, frames_first: bool = False, out: _Out = None
) -> Tensor: ...
@overload
def concat(xs: Sequence[_Array], axis: _Array = 0, *, out: _Out = None) -> Tensor: ...
@overload
def concat(xs: Sequence[_Structured], axis: _Array = 0, *, out: _Out = None) -> _Structured: ...
def concat_grad(
    xs: Sequence[_AnyValue],
    out_grad: _AnyValue,
    axis: _Array = 0,
    *,
    needed: Sequence[bool] | None = None,
    out: Sequence[_Out] | None = None,
) -> TensorArray: ...
def split(
    x: _AnyValue, num_or_sections: _Array, axis: _Array = 0, *, out: Sequence[_Out] | None = None
) -> TensorArray: ...
@overload
def cast(x: _Structured, dtype: Any, *, out: _Out = None) -> _Structured: ...
@overload
def cast(x: _Array, dtype: Any, *, out: _Out = None) -> Tensor: ...
