"""Chains on threads. They share their whitening and step size, which are tuned between rounds of warm-up.

Each chain's arithmetic is its own and its seeds are counted, so the draws do not depend on the cores.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from statistics import NormalDist

import numpy as np

from tfp_joint.inference.nuts import CHUNK, State, Transitions, chunk_program, unpack
from tfp_joint.inference.target import Target
from tfp_joint.inference.whitening import Whitening, refine

ROUND = 10  # transitions of warm-up between two changes of the step size
REFINE_AT = (0.25, 0.65)  # shares of warm-up after which the whitening is refined
CALL_SECONDS = 0.3  # what one compiled call should take, so that progress and Ctrl-C are prompt


def compile_chunk(target: Target, max_tree_depth: int) -> Callable[[], object]:
    """Trace the sampler now. The function returned makes XLA compile it, which does not hold the GIL."""
    program, zeros = chunk_program(target.signature, max_tree_depth), np.zeros(target.signature.dimension)
    return lambda: target.run(program, zeros, zeros[0], zeros, zeros, np.diag(zeros), zeros[0], 0, 0, 0)


class Chains:
    """A set of chains, started around a normal approximation."""

    def __init__(
        self,
        target: Target,
        whitening: Whitening,
        *,
        count: int,
        seed: int,
        max_tree_depth: int,
        pool: Executor,
        advance: Callable[[int], None],
    ) -> None:
        """`advance` is told of each number of transitions done."""
        self.target, self.whitening, self.step_size = target, whitening, 0.5
        self._program, self._pool, self._advance = chunk_program(target.signature, max_tree_depth), pool, advance
        random = np.random.default_rng(seed)
        self._keys = random.choice(2**31, count, replace=False).tolist()
        peak, _ = target.value_and_gradient(whitening.centre)
        self._states = [self._start(1.5 * random.standard_normal(len(whitening.centre)), peak) for _ in range(count)]
        self._transitions = 0
        self._records: list[np.ndarray] = []
        self._per_call = 1
        self._stop = threading.Event()

    def _start(self, w: np.ndarray, peak: float) -> State:
        """Wider than the approximation, but drawn in from where it is far too wide."""
        while (state := self._state_at(w)).log_density < peak - 3 * len(w) - 10:
            w = w / 2
        return state

    def _state_at(self, w: np.ndarray) -> State:
        value, gradient = self.target.value_and_gradient(self.whitening.to_target(w))
        return State(w, np.float64(value), self.whitening.factor.T @ gradient)

    def warm_up(self, transitions: int, target_accept: float) -> None:
        """Tune the whitening and the step size."""
        rounds = [min(ROUND, transitions - done) for done in range(0, transitions, ROUND)]
        refine_after = {math.floor(share * len(rounds)) for share in REFINE_AT} if len(rounds) >= 5 else set()
        window: list[np.ndarray] = []
        for index, size in enumerate(rounds):
            window.append(self._run(size))
            # For a normal energy error, acceptance is 2Φ(−c·step²). The gain falls as evidence adds up.
            accepted = np.clip(np.nan_to_num(unpack(window[-1]).acceptance_rate).mean(), 1e-3, 1 - 1e-5)
            ratio = NormalDist().inv_cdf(target_accept / 2) / NormalDist().inv_cdf(accepted / 2)
            self.step_size *= float(np.clip(ratio, 1 / 16, 4)) ** (0.4 / len(window) ** 0.75)
            if index in refine_after:
                seen = unpack(np.concatenate(window[1:] or window, 1).reshape(-1, window[0].shape[-1]))
                places = [self.whitening.to_target(state.position) for state in self._states]
                centre, factor = self.whitening = refine(self.whitening, seen.position, seen.gradient)
                self._states = [self._state_at(np.linalg.solve(factor, z - centre)) for z in places]
                window = []

    def sample(self, draws: int, *, stop_on_divergence: bool = False) -> Transitions | None:
        """Go on until each chain has `draws`, and return them all; or None, if stopped by a divergence."""
        record = self._run(draws - sum(x.shape[1] for x in self._records), stop_on_divergence)
        if self._stop.is_set():
            return None
        self._records.append(record)
        return unpack(np.concatenate(self._records, 1))

    def _run(self, count: int, stop_on_divergence: bool = False) -> np.ndarray:
        """`count` transitions of each chain: [chains, count, fields]."""

        def run_chain(chain: int) -> np.ndarray:
            parts, done = [], 0
            while done < count and not self._stop.is_set():
                size, started = min(self._per_call, count - done), time.perf_counter()
                settings = *self.whitening, np.float64(self.step_size), self._keys[chain], self._transitions + done
                parts.append(self.target.run(self._program, *self._states[chain], *settings, size)[:size])
                self._states[chain] = State(*unpack(parts[-1][-1])[:3])
                self._per_call = int(np.clip(size * CALL_SECONDS / (time.perf_counter() - started), 1, CHUNK))
                self._advance(size)
                done += size
                if stop_on_divergence and unpack(parts[-1]).diverging.any():
                    self._stop.set()
            return np.concatenate(parts) if done == count else np.empty(0)

        try:
            records = list(self._pool.map(run_chain, range(len(self._states))))
        except BaseException:
            self._stop.set()
            raise
        self._transitions += count
        return np.empty(0) if self._stop.is_set() else np.stack(records)
