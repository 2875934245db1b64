"""NUTS through nutpie, in chains that can be held, looked at and sent on."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from bayesgp._utils.parallel import limit_this_thread, thread_map
from bayesgp.inference.mcmc.warp_u import Candidates, Warp
from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.proposal.mixture import Mixture
from bayesgp.results.outcome import Points

_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "n_steps",
    "depth": "tree_depth",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


class _Chain:
    """One nutpie chain, held at a gate between draws, so that it can go on for as long as it is needed."""

    def __init__(
        self, warp: Warp, settings: dict[str, Any], rng: np.random.Generator, tick: Callable
    ) -> None:
        self._warp, self._settings, self._rng, self._tick = warp, settings, rng, tick
        self._visited: dict[bytes, Candidates] = {}
        self._gate, self._allowed, self._waiting = threading.Condition(), 0.0, False
        self._sampler: Any = None
        self.points: list[np.ndarray] = []
        self.values: list[float] = []

    def _density(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        limit_this_thread()  # nutpie calls this from a thread of its own.
        value, gradient, self._visited[z.tobytes()] = self._warp(z)
        return value, gradient

    def _record(self, z: np.ndarray) -> dict[str, np.ndarray]:
        with self._gate:
            if len(self.points) >= self._allowed:
                self._waiting = True
                self._gate.notify_all()
                self._gate.wait_for(lambda: len(self.points) < self._allowed)
        found = self._visited.get(z.tobytes()) or self._warp(z)[2]
        self._visited = {z.tobytes(): found}
        point, value = found.pick(self._rng)
        self.points.append(point)
        self.values.append(value)
        self._tick()
        return {"z": z}

    def _start(self) -> Any:
        import nutpie  # It takes a second to import, and only NUTS needs it.
        from nutpie.compiled_pyfunc import from_pyfunc

        size = self._warp.objective.size
        model = from_pyfunc(
            size,
            lambda: self._density,
            lambda *_: self._record,
            [np.dtype("float64")],
            [(size,)],
            ["z"],
            make_initial_point_fn=lambda seed: np.random.default_rng(seed).standard_normal(size),
        )
        options = {
            "chains": 1,
            "cores": 1,
            "progress_bar": False,
            "blocking": False,
            "return_raw_trace": True,
        }
        return nutpie.sample(model, seed=int(self._rng.integers(2**63)), **options, **self._settings)

    def advance(self, steps: int, stop: threading.Event) -> None:
        """Run until so many steps are made, tuning included."""
        with self._gate:
            self._allowed, self._waiting = steps, False
            self._gate.notify_all()
        self._sampler = self._sampler or self._start()
        while not stop.is_set():
            with self._gate:
                if self._gate.wait_for(lambda: self._waiting, timeout=0.1):
                    return
            with suppress(TimeoutError):
                self._sampler.wait(timeout=1e-6)  # Raises what ended the chain, if anything did.
                raise RuntimeError("The sampler stopped early.")

    def hold(self) -> None:
        with self._gate:
            self._allowed = 0

    def statistics(self) -> Points:
        if self._sampler is None:
            return {}
        import pyarrow

        table = pyarrow.record_batch(self._sampler.inspect().get_arrow_trace()[1][0])
        return {ours: table[theirs].to_numpy(zero_copy_only=False) for theirs, ours in _STATISTICS.items()}

    def close(self) -> None:
        """A density of -inf ends the trajectory in progress at once."""
        self._warp = lambda z: (-np.inf, np.zeros(len(z)), Candidates(z[None], z))  # type: ignore[assignment]
        self._tick = lambda: None
        with self._gate:
            self._allowed = np.inf
            self._gate.notify_all()
        if self._sampler is not None:
            self._sampler.cancel()
            self._sampler = None


class Nuts:
    """Chains whose draws depend on the seed alone, however many cores run them."""

    name = "NUTS"

    def __init__(
        self,
        objective: Objective,
        mixture: Mixture,
        rngs: list[np.random.Generator],
        tune: int,
        most: int,
        target_accept: float,
        tick: Callable[[], None],
    ) -> None:
        settings = {"tune": tune, "draws": most + 2, "target_accept": target_accept}
        warp = Warp(objective, mixture)
        self._chains = [_Chain(warp, settings, rng, tick) for rng in rngs]
        self._cores, self.tune, self._draws = objective.cores, tune, 0

    def advance(self, draws: int) -> None:
        stop, self._draws = threading.Event(), draws
        try:
            thread_map(lambda chain: chain.advance(self.tune + draws, stop), self._chains, self._cores, stop)
        except BaseException:
            for chain in self._chains:
                chain.hold()
            raise

    def collect(self) -> list[Points]:
        """For each chain: `point`, `lp` and the sampler's statistics, for the draws made so far."""
        results = []
        for chain in self._chains:
            statistics = chain.statistics()
            kept = slice(self.tune, min(self.tune + self._draws, len(statistics.get("diverging", ()))))
            own = {"point": np.array(chain.points[kept]), "lp": np.array(chain.values[kept])}
            results.append(own | {name: values[kept] for name, values in statistics.items()})
        return results

    def close(self) -> None:
        for chain in self._chains:
            chain.close()
