"""Batches on their way through a program's stages. Slow members step aside for the rest."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat.engine.compiler import Deferred, Function, Functions, Shape, kernel_settings
from jaxstrat_kernels.stage import Pass, Stage

PADDING = -1
# Hears a stage's label, some members' numbers and their progress. It may raise to stop the run.
Watch = Callable[[str, np.ndarray, Any], None]


class Batch(NamedTuple):
    """Arrays on the device have the members on their leading axis, unless there is only one."""

    numbers: np.ndarray  # on the host
    key: Any
    data: Any
    carry: Any = None  # a stage's state, or its result

    @property
    def live(self) -> np.ndarray:
        return self.numbers != PADDING


def take(batches: Sequence[Batch], chosen: np.ndarray, shape: Shape) -> Batch:
    """The `chosen` members of some batches laid end to end, padded with copies of the last."""
    numbers = np.full(shape.members, PADDING)
    numbers[: len(chosen)] = np.concatenate([batch.numbers for batch in batches])[chosen]
    index = chosen[np.minimum(np.arange(shape.members), len(chosen) - 1)]
    trees = [batch[1:] for batch in batches]
    return Batch(numbers, *_gather(shape)(trees, index if shape.members > 1 else index[0]))


@cache
def _gather(shape: Shape) -> Callable[..., Any]:
    def gather(trees: list[Any], index: Any) -> Any:
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[index], *trees)

    return jax.jit(gather, out_shardings=shape.sharding)


class Flow:
    """Members come out in any order, and perhaps with a later batch than they went in with."""

    def __init__(
        self,
        stages: Sequence[Stage | Pass],
        compiled: Sequence[Functions | Function | Deferred],
        shape: Shape,
        watch: Watch,
    ) -> None:
        def station(stage: Any, code: Any) -> _Passage | _Station | _Detour:
            if isinstance(code, Deferred):
                return _Detour(stage, code, watch)
            kind = _Passage if isinstance(code, Function) else _Station
            return kind(stage.label, code, shape, watch)

        self._stations = [station(*pair) for pair in zip(stages, compiled, strict=True)]

    def push(self, batches: list[Batch], last: bool) -> list[Batch]:
        """The batches that have finished. After the `last`, no member is left inside."""
        for station in self._stations:
            batches = station.push(batches, last)
        return batches


class _Passage(NamedTuple):
    label: str
    run: Any
    shape: Shape
    watch: Watch

    def push(self, batches: list[Batch], last: bool) -> list[Batch]:
        for batch in batches:
            self.watch(self.label, batch.numbers, 0.0)
        return [batch._replace(carry=self.run(*batch[1:])) for batch in batches]


class _Station:
    """Runs one stage. Once a quarter of a batch is done, the others wait for a full batch."""

    def __init__(self, label: str, code: Any, shape: Shape, watch: Watch) -> None:
        self.label, self.code, self.shape, self.watch = label, code, shape, watch
        self.slow, self.done = _Pool(shape), _Pool(shape)

    def push(self, batches: list[Batch], last: bool) -> list[Batch]:
        queue = [batch._replace(carry=self.code.init(*batch[1:])) for batch in batches]
        ready = []
        while queue or (last and self.slow.held):
            batch = queue.pop() if queue else self.slow.release()
            alone = last and not queue and not self.slow.held
            batch, running = self._advance(batch, 0 if alone else 3 * self.shape.members // 4)
            if running.any():
                ready += self.done.add(batch, batch.live & ~running)
                queue += self.slow.add(batch, running)
            else:
                ready.append(batch)
        if last and self.done.held:
            ready.append(self.done.release())
        return [one._replace(carry=self.code.finish(one.carry, one.data)) for one in ready]

    def _advance(self, batch: Batch, most: int) -> tuple[Batch, np.ndarray]:
        """Work until at `most` so many members are running."""
        state, live = batch.carry, batch.live
        if not (running := live & ~np.asarray(state.done)).any():
            return batch, running
        work, advance = self.code.loop()
        crew = _Crew(work, self.shape, batch.data)
        with crew.helpers:
            while (running := live & ~np.asarray(state.done)).sum() > most:
                self.watch(self.label, batch.numbers, state.progress)
                state = advance(state, crew.work(state), batch.data)
        return batch._replace(carry=state), running


class _Detour:
    """Gathers the members that need a `Fallback` and runs it. The others pass untouched."""

    def __init__(self, stage: Any, code: Deferred, watch: Watch) -> None:
        self.stage, self.code, self.watch = stage, code, watch
        self.waiting, self.used = _Pool(code.shape), False

    @cached_property
    def station(self) -> _Station:
        return _Station(self.stage.label, self.code.functions(), self.code.shape, self.watch)

    def push(self, batches: list[Batch], last: bool) -> list[Batch]:
        ready, diverted = [], []
        for batch in batches:
            wanted = batch.live & np.asarray(self.stage.wanted(batch.carry))
            diverted += [batch] if wanted.all() else self.waiting.add(batch, wanted)
            if (batch.live & ~wanted).any():
                ready.append(batch._replace(numbers=np.where(wanted, PADDING, batch.numbers)))
        if last and self.waiting.held:
            diverted.append(self.waiting.release())
        self.used |= bool(diverted)
        return ready + (self.station.push(diverted, last) if self.used else [])


class _Pool:
    """Members of several batches, gathered until they fill one."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.held: Batch | None = None

    def add(self, batch: Batch, chosen: np.ndarray) -> list[Batch]:
        if not chosen.any():
            return []
        size, both = self.shape.members, [self.held or batch, batch]
        index = np.flatnonzero([self.held.live if self.held else np.zeros_like(chosen), chosen])
        parts = [take(both, index[k : k + size], self.shape) for k in range(0, len(index), size)]
        self.held = parts.pop() if len(index) % size else None
        return parts

    def release(self) -> Batch:
        assert self.held is not None
        batch, self.held = self.held, None
        return batch


class _Crew:
    """Threads that divide a lone member's lanes between them."""

    def __init__(self, shares: Sequence[Function], shape: Shape, data: Any) -> None:
        self.shares, self.helpers = shares, ThreadPoolExecutor(len(shares))
        home, *others = shape.devices[: len(shares)]
        self.copies = [data, *(data if d == home else jax.device_put(data, d) for d in others)]

    def work(self, state: Any) -> Any:
        if len(self.shares) == 1:
            return self.shares[0](state.lanes, state.shared, self.copies[0])
        lanes, shared = jax.tree.map(np.asarray, (state.lanes, state.shared))
        count = len(jax.tree.leaves(lanes)[0]) // len(self.shares)

        def share(number: int) -> Any:
            own = jax.tree.map(lambda leaf: leaf[number * count : (number + 1) * count], lanes)
            with kernel_settings():
                worked = self.shares[number](own, shared, self.copies[number])
                return jax.tree.map(np.asarray, worked)

        others = self.helpers.map(share, range(1, len(self.shares)))
        return jax.tree.map(lambda *parts: np.concatenate(parts), share(0), *others)
