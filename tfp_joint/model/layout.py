"""The cohort as the likelihood reads it: subjects end to end in lanes, and lanes in blocks.

The filter steps along all lanes of a block at once, so nobody is padded to the longest subject. A block is
small enough to stay in the processor's cache, which keeps the cost linear in the size of the cohort.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from tfp_joint.backend import Tensor, tf
from tfp_joint.components import Design, MarkovProcess
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.spec.schema import PROCESS

BLOCK_ROWS = 2560
MIN_STEPS = 24
MIN_LANES = 16


class Block(NamedTuple):
    """The fixed data of one block, or of all with one more axis in front. Rows run by step, then lane."""

    subject: Tensor  # [rows], the subject's place in the block
    measured: Tensor  # [rows], 1 or 0
    fixed: Tensor  # [columns, rows], centred, as are the next two
    slopes: Tensor
    visits: Tensor
    at_risk: Tensor  # [rows], 1 where a gap starts
    censoring: Tensor  # [rows], where that gap is cut off; infinite if it was completed; the median gap if none
    designs: tuple[Design, ...]  # for each component
    time: Tensor  # [rows], from the origin of the process
    step: Tensor  # [rows], the time to the subject's next row
    continues: Tensor  # [rows], whether there is such a row
    next_time: Tensor  # [rows], the time of the lane's next row
    first_time: Tensor  # [lanes]
    present: Tensor  # [subjects], 0 for padding

    def at(self, index: Tensor) -> "Block":
        """One of all the blocks."""
        block: Block = tf.nest.map_structure(lambda x: tf.gather(x, index), self)
        return block


class Layout(NamedTuple):
    """The blocks, the observations in the same arrangement, and where each row and subject went."""

    blocks: Block
    observed: np.ndarray  # [blocks, 2, rows]: outcomes and gaps, and 0 wherever there is none
    row_places: tuple[np.ndarray, np.ndarray]  # block, and row in it
    subject_places: tuple[np.ndarray, np.ndarray]


def arrange(blueprint: Blueprint) -> Layout:
    """Pack the cohort."""
    cohort = blueprint.cohort
    counts = np.bincount(cohort.subject)
    process = blueprint.spec.longitudinal.random_effects.process
    # Dense algebra pays for the square of a lane's length, and gains nothing from more lanes.
    min_steps, min_lanes = (MIN_STEPS, MIN_LANES) if process is None or isinstance(process, MarkovProcess) else (1, 1)
    rows, length = len(cohort.subject), max(int(counts.max()), min_steps)
    blocks = max(1, round(rows / max(BLOCK_ROWS, min_lanes * length)))
    lanes = math.ceil(rows / length / blocks)
    lanes = lanes if lanes < 16 else lanes // 4 * 4
    lane, offset = _pack(counts, blocks * lanes)
    steps = _round_up(int((offset + counts).max()), 2)
    block = lane % blocks
    order = np.argsort(block, kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.searchsorted(block[order], block[order])

    subject = cohort.subject
    step = offset[subject] + np.arange(rows) - (np.cumsum(counts) - counts)[subject]
    where = block[subject], step * lanes + lane[subject] // blocks

    def spread(values: np.ndarray, padding: float = 0) -> np.ndarray:
        grid = np.full((blocks, *values.shape[1:], steps * lanes), padding, values.dtype)
        grid[where[0], ..., where[1]] = values
        return grid

    at_risk = (cohort.gap > 0) & (blueprint.spec.visits is not None)
    typical = cohort.scales.gap  # components are evaluated on every row, so padding must be harmless in any units
    continues = np.r_[np.diff(subject) == 0, False]
    time = spread(blueprint.scales.get(PROCESS, cohort.scales).times)
    designs = []
    for key, scales in blueprint.scales.items():
        raw = cohort.component_designs[key].matrix
        # Padding is at the mean, where an uncentred covariate cannot overflow.
        centred = spread(raw - raw.mean(0)).swapaxes(1, 2)
        designs.append(Design(spread(scales.times), centred + raw.mean(0), centred))
    present = np.zeros((blocks, _round_up(int(place.max()) + 1, 4)))
    present[block, place] = 1
    data = Block(
        subject=spread(place[subject].astype(np.int32)),
        measured=spread(cohort.measured.astype(float)),
        fixed=spread(cohort.fixed.matrix - blueprint.fixed_mean),
        slopes=spread(cohort.slopes.matrix - blueprint.slope_mean),
        visits=spread(cohort.visits.matrix - blueprint.visit_mean),
        at_risk=spread(at_risk.astype(float)),
        censoring=spread(np.where(at_risk, np.where(cohort.completed, np.inf, cohort.gap), typical), typical),
        designs=tuple(designs),
        time=time,
        step=spread(np.r_[np.diff(cohort.time), 0] * continues),
        continues=spread(continues),
        next_time=np.roll(time, -lanes, axis=1),
        first_time=time[:, :lanes],
        present=present,
    )
    observed = np.column_stack([np.where(cohort.measured, cohort.outcome, 0), np.where(at_risk, cohort.gap, 0)])
    return Layout(data, spread(observed), where, (block, place))


def _pack(counts: np.ndarray, lanes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's lane and first step: the longest first, each to the emptiest lane."""
    loads = [(0, lane) for lane in range(lanes)]
    order = np.argsort(-counts, kind="stable")
    places = [heapq.heapreplace(loads, (loads[0][0] + count, loads[0][1])) for count in counts[order].tolist()]
    offset, lane = np.array(places)[np.argsort(order)].T
    return lane, offset


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
