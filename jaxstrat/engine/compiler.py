"""Compile stages ahead of time, in parallel, and only once."""

import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxstrat.engine import cache
from jaxstrat_kernels.control import select
from jaxstrat_kernels.stage import Fallback, Pass, Stage, State

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # The functions already compile side by side; splitting each of them further doubles the work.
    "xla_cpu_parallel_codegen_split_count": 1,
    # The driver gives each core its own lanes. XLA's threads would only contend with them.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# LLVM's effort, where less than 2 will do. Nearly all of a stage's time is spent in `work`.
_OPTIMISATION = {"init": 0, "advance": 1, "finish": 1}
# Compiled stages and functions. Each takes hundreds of memory maps, or for a large model thousands,
# and XLA aborts the process at Linux's limit of 65,530.
_REMEMBERED, _IN_USE, _CROWDED = 48, 12, 40_000

_lock = threading.Lock()
_compiled: OrderedDict[Hashable, Any] = OrderedDict()


class Shape(NamedTuple):
    """A batch is divided between the devices. A lone member has one for each of its threads."""

    members: int
    devices: tuple[Any, ...]

    @property
    def sharding(self) -> Any:
        if self.members == 1 or len(self.devices) == 1:
            return jax.sharding.make_single_device_sharding(self.devices[0])
        mesh = Mesh(np.array(self.devices), ("members",), axis_types=(AxisType.Auto,))
        return NamedSharding(mesh, PartitionSpec("members"))

    def pick(self, arrays: Sequence[np.ndarray], numbers: np.ndarray) -> list[np.ndarray]:
        """A batch's entries in arrays on the host. Numbers out of range take the nearest."""
        chosen = numbers if self.members > 1 else numbers[0]
        return [array.take(chosen, 0, mode="clip") for array in arrays]

    def unstack(self, tree: Any, most: int) -> list[Any]:
        """The first members of a batch, each as a tree of NumPy arrays."""
        leaves, structure = jax.tree.flatten(jax.device_get(tree))
        if self.members == 1:
            return [jax.tree.unflatten(structure, leaves)][:most]
        members = zip(*(leaf[:most] for leaf in leaves), strict=True)
        return [jax.tree.unflatten(structure, own) for own in members]


class Function:
    """A function whose compilation may still be under way."""

    def __init__(self, future: Future[Any], info: Any, shape: Shape) -> None:
        self.future, skipped = future, int(shape.members > 1)
        self.returns = jax.tree.map(lambda x: _spec(x.shape[skipped:], x), info)  # for one member

    def __call__(self, *arguments: Any) -> Any:
        return self.future.result()(*arguments)


class Loop(NamedTuple):
    work: tuple[Function, ...]  # one for each share of the lanes
    advance: Function


class Functions(NamedTuple):
    init: Function
    loop: Callable[[], Loop]
    finish: Function

    @property
    def returns(self) -> Any:
        return self.finish.returns


class Deferred(NamedTuple):
    """A stage that is neither traced nor compiled until `functions` is called."""

    functions: Callable[[], Functions]
    shape: Shape
    returns: Any


@contextmanager
def kernel_settings() -> Iterator[None]:
    """Float64 totals, and no TF32 on a GPU. Both settings are local to the thread."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def signature(tree: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def compile_program(
    stages: Sequence[Stage | Pass],
    inputs: tuple[Any, Any],
    shape: Shape,
    storable: bool,
    crew: Sequence[Any] = (),
) -> list[Functions | Function | Deferred]:
    """Trace the stages in turn, from one member's key and data.

    A `Fallback` has long chunks, so however small the table, a lone member uses its whole `crew`.
    """
    compiled, earlier = [], None
    widest = Shape(1, tuple(crew)) if crew and shape.members == 1 else shape
    for stage in stages:
        description = repr(stage) if storable else None
        own = widest if isinstance(stage, Fallback) else shape
        build = functools.partial(_compile_stage, stage, own, description, *inputs, earlier)
        code = functools.partial(remembered, (stage, own, signature((inputs, earlier))), build)
        compiled.append(Deferred(code, own, earlier) if isinstance(stage, Fallback) else code())
        earlier = compiled[-1].returns
    return compiled


def remembered(identity: Any, build: Callable[[], Any]) -> Any:
    """Code that has been compiled lately is not traced again."""
    with _lock:
        if identity not in _compiled:
            if _memory_maps() > _CROWDED:
                for old in list(_compiled)[:-_IN_USE]:
                    del _compiled[old]
            _compiled[identity] = build()
        _compiled.move_to_end(identity)
        if len(_compiled) > _REMEMBERED:
            _compiled.popitem(last=False)
        return _compiled[identity]


def _memory_maps() -> int:
    listing = Path("/proc/self/maps")
    return listing.read_bytes().count(b"\n") if listing.exists() else 0


def _compile_stage(
    stage: Stage | Pass, shape: Shape, description: str | None, key: Any, data: Any, earlier: Any
) -> Functions | Function:
    def build(function: Any, *arguments: Any, on: Shape = shape, **options: Any) -> Function:
        return compile_function(function, on, arguments, description, **options)

    if isinstance(stage, Pass):
        return build(stage.run, key, data, earlier)

    def advance(state: State, worked: Any, data: Any) -> State:
        moved = stage.advance(state, worked, data)
        # A finished member is frozen, so its answer never depends on its batch.
        return select(state.done, state, moved) if shape.members > 1 else moved

    init = build(stage.init, key, data, earlier)
    state, places = init.returns, [shape]
    if shape.members == 1:
        count = len(jax.tree.leaves(state.lanes)[0])
        shares = max(k for k in range(1, len(shape.devices) + 1) if count % k == 0)
        places = [Shape(1, (device,)) for device in shape.devices[:shares]]

    @functools.cache
    def loop() -> Loop:
        own = _resize(state.lanes, 1 / len(places))
        work = {on: build(stage.work, own, state.shared, data, on=on) for on in set(places)}
        worked = _resize(work[places[0]].returns, len(places))
        moved = build(advance, state, worked, data, donate=(0,))
        return Loop(tuple(work[place] for place in places), moved)

    if not getattr(stage, "often_skipped", False):
        loop()
    return Functions(init, loop, build(stage.finish, state, data))


def compile_function(
    function: Callable[..., Any],
    shape: Shape,
    arguments: tuple[Any, ...],
    description: str | None = None,
    one_by_one: bool = False,
    donate: tuple[int, ...] = (),
) -> Function:
    """Trace a function of one member's `arguments`, and compile it for a batch in the background.

    With a `description` that fixes its code, it is kept on disk. With `one_by_one`, a CPU takes
    the members in turn.
    """
    sharding, path = shape.sharding, None
    devices = shape.devices[: sharding.num_devices]
    on_cpu = devices[0].platform == "cpu"
    if description is not None:
        facts = (description, function.__name__, shape.members, signature(arguments))
        path = cache.path_for(repr(facts), devices)
    if path is not None and (stored := cache.load(path, devices)) is not None:
        ready: Future[Any] = Future()
        ready.set_result(stored)
        return Function(ready, stored.out_info, shape)

    batched, leading = function, (shape.members,) * (shape.members > 1)
    if leading:
        batched = _in_turn(function) if one_by_one and on_cpu else jax.vmap(function)
    if len(devices) > 1:
        split = {"in_specs": sharding.spec, "out_specs": sharding.spec}
        batched = jax.shard_map(batched, mesh=sharding.mesh, check_vma=False, **split)
    specs = jax.tree.map(lambda x: _spec(leading + x.shape, x, sharding), arguments)
    lowered = jax.jit(batched, donate_argnums=donate, out_shardings=sharding).lower(*specs)
    effort = _OPTIMISATION.get(function.__name__, 2)

    def build() -> Any:
        options: Any = _CPU_OPTIONS | {"xla_backend_optimization_level": effort}
        with kernel_settings():
            executable = lowered.compile(options if on_cpu else None)
        if path is not None:
            cache.store(path, executable)
        return executable

    return Function(_compilers().submit(build), lowered.out_info, shape)


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores())


def _in_turn(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: jax.lax.map(lambda own: function(*own), arguments)


def _spec(shape: tuple[int, ...], like: Any, sharding: Any = None) -> Any:
    return jax.ShapeDtypeStruct(shape, like.dtype, sharding=sharding)


def _resize(lanes: Any, factor: float) -> Any:
    return jax.tree.map(lambda x: _spec((round(x.shape[0] * factor), *x.shape[1:]), x), lanes)
