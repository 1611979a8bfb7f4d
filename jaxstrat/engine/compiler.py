"""Compile stages ahead of time, in parallel, and only once."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax

from jaxstrat.engine import cache
from jaxstrat_kernels.control import select
from jaxstrat_kernels.stage import Pass, Stage, State

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # The functions already compile side by side; splitting each of them further doubles the work.
    "xla_cpu_parallel_codegen_split_count": 1,
    # The driver gives each core its own lanes. XLA's threads would only contend with them.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# LLVM's effort for each function of a stage. Nearly all the running time is spent in `work`.
_OPTIMISATION: dict[str, Any] = {"run": 2, "init": 0, "work": 2, "advance": 1, "finish": 1}
_REMEMBERED = 64  # compiled stages

_lock = threading.Lock()
_compiled: OrderedDict[Any, "Functions | Function"] = OrderedDict()


class Shape(NamedTuple):
    members: int
    devices: tuple[Any, ...]  # one for each thread that may share the lanes


class Function:
    """A function whose compilation may still be under way."""

    def __init__(self, future: Future[Any], returns: Any) -> None:
        self.future, self.returns = future, returns

    def __call__(self, *arguments: Any) -> Any:
        return self.future.result()(*arguments)


class Functions(NamedTuple):
    init: Function
    work: tuple[Function, ...]  # one for each share of the lanes
    advance: Function
    finish: Function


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
    stages: Sequence[Stage | Pass], inputs: tuple[Any, Any], shape: Shape, storable: bool
) -> list[Functions | Function]:
    """Trace the stages in turn. They compile in the background while the first ones run."""
    compiled, earlier = [], None
    pool = ThreadPoolExecutor(cores())
    with _lock:
        for stage in stages:
            identity = (stage, shape, signature((inputs, earlier)))
            if identity not in _compiled:
                builder = _Builder(pool, repr(stage) if storable else None, shape)
                _compiled[identity] = builder.stage(stage, *inputs, earlier)
            _compiled.move_to_end(identity)
            compiled.append(code := _compiled[identity])
            earlier = (code.finish if isinstance(code, Functions) else code).returns
        while len(_compiled) > _REMEMBERED:
            _compiled.popitem(last=False)
    pool.shutdown(wait=False)
    return compiled


class _Builder(NamedTuple):
    pool: ThreadPoolExecutor
    description: str | None  # None keeps the code off the disk
    shape: Shape

    def stage(self, stage: Stage | Pass, key: Any, data: Any, earlier: Any) -> Functions | Function:
        home = self.shape.devices[0]
        if isinstance(stage, Pass):
            return self.function(stage.run, home, key, data, earlier)

        def advance(state: State, worked: Any, data: Any) -> State:
            moved = stage.advance(state, worked, data)
            # A finished member is frozen, so its answer never depends on its batch.
            return select(state.done, state, moved) if self.shape.members > 1 else moved

        init = self.function(stage.init, home, key, data, earlier)
        state = init.returns
        count = len(jax.tree.leaves(state.lanes)[0])
        shares = max(k for k in range(1, len(self.shape.devices) + 1) if count % k == 0)
        own = _resize(state.lanes, 1 / shares)
        devices = self.shape.devices[:shares]
        work = {d: self.function(stage.work, d, own, state.shared, data) for d in set(devices)}
        worked = _resize(work[home].returns, shares)
        return Functions(
            init,
            tuple(work[device] for device in devices),
            self.function(advance, home, state, worked, data, donate=(0,)),
            self.function(stage.finish, home, state, data),
        )

    def function(
        self,
        function: Callable[..., Any],
        device: Any,
        *arguments: Any,
        donate: tuple[int, ...] = (),
    ) -> Function:
        path = None
        if self.description is not None:
            facts = (self.description, function.__name__, self.shape.members, signature(arguments))
            path = cache.path_for(repr(facts), device)
        if path is not None and (stored := cache.load(path, device)) is not None:
            ready: Future[Any] = Future()
            ready.set_result(stored)
            return Function(ready, stored.out_info)

        sharding = jax.sharding.make_single_device_sharding(device)
        specs = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), arguments
        )
        batched = jax.vmap(function) if self.shape.members > 1 else function
        lowered = jax.jit(batched, donate_argnums=donate, out_shardings=sharding).lower(*specs)

        options = _CPU_OPTIONS | {
            "xla_backend_optimization_level": _OPTIMISATION[function.__name__]
        }

        def build() -> Any:
            with kernel_settings():
                executable = lowered.compile(options if device.platform == "cpu" else None)
            if path is not None:
                cache.store(path, executable)
            return executable

        return Function(self.pool.submit(build), lowered.out_info)


def _resize(lanes: Any, factor: float) -> Any:
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((round(x.shape[0] * factor), *x.shape[1:]), x.dtype), lanes
    )
