"""NUTS through nutpie, in chains that can be paused, looked at and sent on."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from bayesgp._utils.parallel import limit_this_thread, thread_map
from bayesgp.inference.mcmc.warp_u import WarpU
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
_TURNS = 25  # In a round, for each chain. Taking turns keeps the chains level, in case of Ctrl-C.
_SHORTEST_TURN = 0.02  # In seconds, if each draw took one gradient.


class _Chain:
    """One of nutpie's background samplers. Its draws do not depend on when it is paused."""

    def __init__(
        self, warp: WarpU, settings: dict[str, Any], rng: np.random.Generator, tick: Callable
    ) -> None:
        self._warp, self._settings, self._rng, self._tick = warp, settings, rng, tick
        self._seed = int(rng.integers(2**63))
        self._sampler: Any = None
        self._steps, self._wanted, self._closed = 0, 0, False
        self._arrived, self._turn = threading.Event(), threading.Lock()
        self._points, self._values = np.empty((0, warp.objective.size)), np.empty(0)

    def _density(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        if self._closed:  # Cancelling waits for the trajectory in progress, so make the rest of it cheap.
            return -z @ z / 2, -z
        limit_this_thread()
        return self._warp.value_and_gradient(z)

    def _count(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """nutpie calls this for each draw, to turn it into the variables that it stores."""
        self._steps += 1
        if self._steps <= self._wanted:
            self._tick()
        else:  # So the draw that was wanted last is in the trace by now.
            self._arrived.set()
        return {"z": z}

    def _start(self) -> Any:
        import nutpie  # It takes a second to import, and only NUTS needs it.
        from nutpie.compiled_pyfunc import from_pyfunc

        size = self._warp.objective.size
        model = from_pyfunc(
            size,
            lambda: self._density,
            lambda *_: self._count,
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
        return nutpie.sample(model, seed=self._seed, **options, **self._settings)

    def advance(self, steps: int, stop: threading.Event) -> None:
        """Run until so many steps are made, tuning included."""
        with self._turn:
            if self._steps > steps or stop.is_set():
                return
            self._wanted = steps
            self._arrived.clear()
            if self._sampler is None:
                self._sampler = self._start()
            else:
                self._sampler.resume()
            while not (self._arrived.wait(0.1) or stop.is_set()):
                with suppress(TimeoutError):
                    self._sampler.wait(timeout=1e-6)  # Raises what ended the chain, if anything did.
                    raise RuntimeError("The sampler stopped early.")
            self._sampler.pause()

    def collect(self, first: int, last: int) -> Points:
        """`point`, `lp` and the sampler's statistics for the steps from `first` up to `last`, as far as they are made."""
        if self._sampler is None:
            return {"lp": np.empty(0)}
        import pyarrow

        (draws,), (statistics,) = self._sampler.inspect().get_arrow_trace()
        draws, statistics = (pyarrow.record_batch(table)[first:last] for table in (draws, statistics))
        if (done := len(self._values)) < len(draws):
            z = draws["z"][done:].flatten().to_numpy().reshape(-1, self._warp.objective.size)
            points, values = self._warp.draws(z, statistics["logp"][done:].to_numpy(), self._rng)
            self._points, self._values = np.vstack([self._points, points]), np.append(self._values, values)
        own = {
            ours: statistics[theirs].to_numpy(zero_copy_only=False) for theirs, ours in _STATISTICS.items()
        }
        return {"point": self._points, "lp": self._values} | own

    def close(self) -> None:
        self._closed = True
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
        max_depth: int,
        tick: Callable[[], None],
    ) -> None:
        # The chains are paused before they reach these draws, so none ever ends by itself.
        settings = {
            "tune": tune,
            "draws": 2 * most + 10_000,
            "target_accept": target_accept,
            "maxdepth": max_depth,
        }
        warp = WarpU(objective, mixture)
        self._chains = [_Chain(warp, settings, rng, tick) for rng in rngs]
        self._objective, self.tune, self._steps = objective, tune, 0

    def advance(self, draws: int) -> None:
        stop, done, self._steps = threading.Event(), self._steps, self.tune + draws
        seconds = (self._steps - done) * (self._objective.seconds + 3e-5)
        turns = int(np.clip(seconds / _SHORTEST_TURN, 1, _TURNS))
        ends = np.linspace(done, self._steps, turns + 1)[1:].astype(int).tolist()
        work = [(chain, steps) for steps in ends for chain in self._chains]
        cores = min(self._objective.cores, len(self._chains))
        thread_map(lambda turn: turn[0].advance(turn[1], stop), work, cores, stop)

    def collect(self) -> list[Points]:
        """For each chain, the draws that were asked for and are made."""
        return thread_map(
            lambda chain: chain.collect(self.tune, self._steps), self._chains, self._objective.cores
        )

    def close(self) -> None:
        for chain in self._chains:
            chain.close()
