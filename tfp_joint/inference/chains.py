"""Chains on threads. They share their whitening and step size, which are tuned between rounds of warm-up.

Each chain's arithmetic is its own and its seeds are counted, so the draws do not depend on the cores. The
chains of a target's batch move as one team.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from statistics import NormalDist

import numpy as np

from tfp_joint.inference.checkpoint import Checkpoint
from tfp_joint.inference.nuts import CHUNK, State, Transitions, chunk_program, unpack
from tfp_joint.inference.target import Target
from tfp_joint.inference.whitening import Whitening, refine, smoothed

ROUND = 10  # transitions of warm-up between two changes of the step size
REFINE_AT = (0.25, 0.65)  # shares of warm-up after which the whitening is refined
CALL_SECONDS = 0.3  # what one compiled call should take, so that progress and Ctrl-C are prompt


def compile_chunk(target: Target, max_tree_depth: int) -> Callable[[], object]:
    """Trace the sampler now. The function returned makes XLA compile it, which does not hold the GIL."""
    signature = target.signature
    program, zeros = chunk_program(signature, max_tree_depth), np.zeros((*signature.batch, signature.size))
    whitening = np.zeros(signature.dimension), np.eye(signature.dimension)
    return lambda: target.run(program, zeros, zeros.sum(-1), zeros, *whitening, np.float64(0), *np.zeros(3, np.int32))


def off_resonance(step_size: float) -> float:
    """This step or, if a tree of such steps would go once round a standard normal, a shorter one.

    Such a tree ends where it began, so NUTS sees no U-turn and goes round again, up to hundreds of times.
    """
    angle = 2 * math.asin(min(step_size / 2, 1))
    for steps in (7, 15, 31, 63):
        if 1.7 * math.pi / steps < angle < 1.02 * math.pi / (steps // 2):
            return 2 * math.sin(0.85 * math.pi / steps)
    return step_size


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
        checkpoint: Checkpoint | None = None,
        name: str = "",
    ) -> None:
        """`advance` is told of each number of transitions done. They are kept in the `checkpoint`, under `name`."""
        self._checkpoint, self._name = checkpoint or Checkpoint(), name
        self.target, self.whitening, self.step_size = target, whitening, 0.5
        self._program, self._pool, self._advance = chunk_program(target.signature, max_tree_depth), pool, advance
        random = np.random.default_rng(seed)
        self._keys = random.choice(2**31, count, replace=False).tolist()
        peak, _ = smoothed(target, whitening.centre)
        spread = np.where(np.arange(target.signature.size) < target.signature.dimension, 1.5, 1)
        self.states = [self._start(spread * random.standard_normal(len(spread)), peak) for _ in range(count)]
        self._transitions = 0
        self._records: list[np.ndarray] = []
        self._per_call = 1
        self._stop = threading.Event()

    def _start(self, w: np.ndarray, peak: float) -> State:
        """Wider than the approximation, but drawn in from where it is far too wide."""
        size = len(self.whitening.factor)
        while (state := self._state_at(w)).log_density < peak - 3 * size - 10 - 3 * math.sqrt(len(w) - size):
            w = w * np.where((np.arange(len(w)) < size) | (np.abs(w[:size]).max() < 0.1), 0.5, 1)
            if np.abs(w).max() < 0.01:
                break
        return state

    def _state_at(self, w: np.ndarray) -> State:
        value, gradient = self.target.value_and_gradient(self.whitening.to_target(w))
        return State(w, np.float64(value), self.whitening.pull_back(gradient))

    def warm_up(self, transitions: int, target_accept: float) -> None:
        """Tune the whitening and the step size."""
        rounds = [min(ROUND, transitions - done) for done in range(0, transitions, ROUND)]
        refine_after = {math.floor(share * len(rounds)) for share in REFINE_AT} if len(rounds) >= 5 else set()
        # For a normal energy error, acceptance is 2Φ(−c·step²); and for a standard normal, c is √size / 8.
        wanted, window = NormalDist().inv_cdf(target_accept / 2), list[np.ndarray]()
        self.step_size = off_resonance(best := math.sqrt(-8 * wanted / math.sqrt(self.target.signature.size)))
        for index, size in enumerate(rounds):
            window.append(self._run(size))
            accepted = np.clip(np.nan_to_num(unpack(window[-1]).acceptance_rate).mean(), 1e-3, 1 - 1e-5)
            ratio = float(np.clip(wanted / NormalDist().inv_cdf(accepted / 2), 1 / 16, 4))
            best *= (self.step_size * math.sqrt(ratio) / best) ** (0.8 / len(window) ** 0.75)  # the gain falls
            self.step_size = off_resonance(best)
            if index in refine_after:
                seen = unpack(np.concatenate(window[1:] or window, 1).reshape(-1, window[0].shape[-1]))
                places = [self.whitening.to_target(state.position) for state in self.states]
                self.whitening = refine(
                    self.whitening, seen.position, seen.gradient, latent=self.target.signature.latent > 0
                )
                self.states = [self._state_at(self.whitening.from_target(z)) for z in places]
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

        batch, first, last = self.target.signature.batch, self._transitions, self._transitions + count
        size = math.prod(batch)

        def run_team(leader: int) -> np.ndarray:
            """[transitions, chains, fields]."""
            stem, team = f"{self._name}_{leader}", slice(leader, leader + size)
            state = [np.reshape(x, (*batch, *np.shape(x[0]))) for x in zip(*self.states[team], strict=True)]
            empty = np.empty((0, size, 2 * len(self.whitening.factor) + 6))
            record, *kept = self._checkpoint.find(stem, "record", *State._fields) or [empty]
            state, done = kept if len(record) > first else state, first
            while done < last and not self._stop.is_set():
                if done == len(record):
                    steps, started = min(self._per_call, last - done), time.perf_counter()
                    counts = np.array([self._keys[leader], done, steps], np.int32)
                    rows, state = self.target.run(
                        self._program, *state, *self.whitening, np.float64(self.step_size), *counts
                    )
                    record = np.concatenate([record, rows[:steps].reshape(steps, size, -1)])
                    self._per_call = int(np.clip(steps * CALL_SECONDS / (time.perf_counter() - started), 1, CHUNK))
                    self._checkpoint.keep(stem, record=record, **State(*state)._asdict())
                self._advance(size * len(news := record[done:last]))
                done += len(news)
                if stop_on_divergence and unpack(news).diverging.any():
                    self._stop.set()
            self.states[team] = map(State, *(x.reshape(size, *x.shape[len(batch) :]) for x in state))
            return record[first:last]

        try:
            records = list(self._pool.map(run_team, range(0, len(self.states), size)))
        except BaseException:
            self._stop.set()
            raise
        self._transitions = last
        return np.empty(0) if self._stop.is_set() else np.concatenate(records, 1).swapaxes(0, 1)
