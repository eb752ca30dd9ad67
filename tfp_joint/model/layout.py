"""The cohort as the likelihood reads it: subjects end to end in lanes, and lanes in blocks.

The filter steps along all lanes of a block at once, so nobody is padded to the longest subject. A block is
small enough to stay in the processor's cache, which keeps the cost linear in the size of the cohort. A GPU
pays for each step and hardly for the lanes, so its blocks are wide.
"""

import heapq
import math
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tfp_joint.backend import Tensor, as_tensors, tf
from tfp_joint.components import Design, MarkovProcess
from tfp_joint.data import Cohort
from tfp_joint.data.plan import FIXED, SLOPES, VISITS
from tfp_joint.model.blueprint import Blueprint
from tfp_joint.spec.schema import PROCESS, Key

BLOCK_ROWS = 2560
WIDE_BLOCK_ROWS = 2**21
MIN_STEPS = 24
MIN_LANES = 16
LINE_ROWS = 256
ROOM = 1.8  # from one roomy length of lanes to the next. Compiling a shape costs as much as ten small fits.


class Block(NamedTuple):
    """The fixed data of one block, or of all with one more axis in front. Rows run by step, then lane."""

    subject: Tensor  # [rows], the subject's place in the block
    real: Tensor  # [rows], 0 for padding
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
    groups: tuple[Tensor, ...]  # for each grouping, [rows]: the level
    terminal: tuple[Tensor, ...]  # for each cause, [columns, rows], centred
    spans: tuple["Span", ...]  # the subjects' time at risk; and then, if some enter late, the part before entry

    def at(self, index: Tensor) -> "Block":
        """One of all the blocks."""
        block: Block = tf.nest.map_structure(lambda x: tf.gather(x, index) if tf.is_tensor(x) else x[index], self)
        return block


class Span(NamedTuple):
    """Stretches of time over which a terminal hazard is integrated, one in each lane."""

    nodes: Block  # a step for each node of each panel, and a last one for the end
    time: Tensor  # of each of those rows
    edges: Tensor  # [panels + 1, lanes]
    log_weight: Tensor  # [nodes, lanes], up to a constant in each panel
    events: Tensor  # [causes, lanes], 1 where that cause ends the stretch
    owner: Tensor  # [lanes], the subject's place in the block


class Stretch(NamedTuple):
    """The same before it is laid out, with the stretches on the first axis. Each is a subject of `nodes`."""

    subject: np.ndarray
    edges: np.ndarray
    log_weight: np.ndarray
    events: np.ndarray
    nodes: "Table"


class Layout(NamedTuple):
    """The blocks, the observations in the same arrangement, and where each row and subject went."""

    blocks: Block
    observed: np.ndarray  # [blocks, 2, rows]: outcomes and gaps, and 0 wherever there is none
    row_places: tuple[np.ndarray, np.ndarray]  # block, and row in it
    subject_places: tuple[np.ndarray, np.ndarray]


class Table(NamedTuple):
    """Rows to lay out, in order of subject and time: those of the fit, or others. See `Cohort`."""

    subject: np.ndarray  # numbered from zero
    time: np.ndarray
    elapsed: np.ndarray  # since the subject's first visit
    outcome: np.ndarray
    gap: np.ndarray
    completed: np.ndarray
    designs: Mapping[Key, np.ndarray]
    stretches: tuple[Stretch, ...] = ()  # see `Block.spans`

    @classmethod
    def of(cls, cohort: Cohort) -> "Table":
        """All the rows of a cohort."""
        designs = {key: design.matrix for key, design in cohort.designs.items()}
        return cls(
            cohort.subject, cohort.time, cohort.scales.times, cohort.outcome, cohort.gap, cohort.completed, designs
        )

    @classmethod
    def apart(cls, time: np.ndarray, elapsed: np.ndarray, designs: Mapping[Key, np.ndarray]) -> "Table":
        """Rows that are each their own subject, with nothing observed."""
        zeros = np.zeros(len(time))
        return cls(np.arange(len(time)), time, elapsed, zeros * np.nan, zeros, zeros > 0, designs)


def is_dense(blueprint: Blueprint) -> bool:
    """Whether its process has no state-space form."""
    process = blueprint.spec.longitudinal.random_effects.process
    return process is not None and not isinstance(process, MarkovProcess)


def arrange(blueprint: Blueprint, table: Table, *, roomy: bool = False, wide: bool = False) -> Layout:
    """Pack the cohort for sampling.

    With `roomy`, pad it to one of a few shapes, which similar cohorts share. With `wide`, make its blocks a GPU's.
    """
    counts = np.bincount(table.subject)
    # Dense algebra pays for the square of a lane's length, and gains nothing from more lanes.
    min_steps, min_lanes = (1, 1) if is_dense(blueprint) else (MIN_STEPS, MIN_LANES)
    rows, length = int(counts.sum()), max(int(counts.max()), min_steps)
    block_rows = WIDE_BLOCK_ROWS // (length if is_dense(blueprint) else 1) if wide else BLOCK_ROWS
    blocks = max(1, round(rows / max(block_rows, min_lanes * length)))
    lanes = math.ceil(rows / length / blocks)
    lanes = min_lanes if roomy and min_lanes > 1 else lanes if lanes < 16 else lanes // 4 * 4
    lane, offset = _pack(counts, blocks * lanes)
    steps = int((offset + counts).max())
    if roomy:
        steps = math.ceil(16 * ROOM ** max(0, math.ceil(math.log(steps / 16, ROOM))))
    steps = _round_up(steps, 2)
    slots = _round_up(int(np.bincount(lane % blocks).max()), 4)
    return _fill(blueprint, table, (lane % blocks, lane // blocks, offset), (blocks, steps, lanes, slots))


def arrange_in_line(blueprint: Blueprint, table: Table, extra: int = 0) -> Layout:
    """Blocks of one lane, for many draws at once.

    Their shape suits the fitted subjects with `extra` rows each, and changes only if a subject is too long for it.
    """
    counts, fitted = np.bincount(table.subject), np.bincount(blueprint.cohort.subject) + extra
    least = 16 if is_dense(blueprint) else LINE_ROWS * (1 + bool(extra))
    steps = 2 ** math.ceil(math.log2(max(counts.max(), least, 0 if extra else fitted.max())))
    slots = 4 ** math.ceil(math.log(max(steps / fitted.mean(), 2), 4) - 0.25)
    places, block, row, seated = [], 0, 0, 0
    for count in counts.tolist():
        if row + count > steps or seated == slots:
            block, row, seated = block + 1, 0, 0
        places.append((block, 0, row))
        row, seated = row + count, seated + 1
    return _fill(blueprint, table, tuple(np.array(places).T), (block + 1, steps, 1, slots))


def single_block(blueprint: Blueprint, table: Table) -> Block:
    """The rows as they are, in one lane."""
    counts = np.bincount(table.subject)
    places = 0 * counts, 0 * counts, np.cumsum(counts) - counts
    blocks = _fill(blueprint, table, places, (1, len(table.time), 1, len(counts))).blocks
    block: Block = as_tensors(blocks.at(0))
    return block


def _fill(blueprint: Blueprint, table: Table, places: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> Layout:
    """Put each subject at its (block, lane, first step), in a `shape` of (blocks, steps, lanes, subjects)."""
    (block, lane, offset), (blocks, steps, lanes, slots), subject = places, shape, table.subject
    place = _ranks(block)
    step = offset[subject] + np.arange(len(subject)) - np.searchsorted(subject, subject)
    where = block[subject], step * lanes + lane[subject]

    def spread(values: np.ndarray, padding: float = 0) -> np.ndarray:
        grid = np.full((blocks, *values.shape[1:], steps * lanes), padding, values.dtype)
        grid[where[0], ..., where[1]] = values
        return grid

    measured, at_risk = ~np.isnan(table.outcome), (table.gap > 0) & (blueprint.spec.visits is not None)
    typical = blueprint.cohort.scales.gap  # components see every row, so padding must be harmless in any units
    continues = np.r_[np.diff(subject) == 0, False]
    designs = {}
    for key, component in blueprint.spec.components().items():
        origin, mean = component.time_origin(), np.array([x.mean for x in blueprint.scales[key].covariates])
        # Padding is at the mean, where an uncentred covariate cannot overflow.
        centred = spread(table.designs[key] - mean).swapaxes(1, 2)
        time = (table.elapsed if origin is None else table.time - origin) * (key[0] != "terminal")
        designs[key] = Design(spread(time), centred + mean, centred)
    time = designs[PROCESS].time if PROCESS in designs else spread(table.elapsed)
    present = np.zeros((blocks, slots))
    present[block, place] = 1
    spans = [
        _span(blueprint, x, block[x.subject], place[x.subject], blocks, 0 if before_entry else slots)
        for before_entry, x in enumerate(table.stretches)
    ]
    data = Block(
        subject=spread(place[subject].astype(np.int32)),
        real=spread(np.ones(len(subject))),
        measured=spread(measured.astype(float)),
        fixed=spread(table.designs[FIXED] - blueprint.fixed_mean),
        slopes=spread(table.designs[SLOPES] - blueprint.slope_mean),
        visits=spread(table.designs[VISITS] - blueprint.visit_mean),
        at_risk=spread(at_risk.astype(float)),
        censoring=spread(np.where(at_risk, np.where(table.completed, np.inf, table.gap), typical), typical),
        designs=tuple(designs.values()),
        time=time,
        step=spread(np.r_[np.diff(table.time), 0] * continues),
        continues=spread(continues),
        next_time=np.roll(time, -lanes, axis=1),
        first_time=time[:, :lanes],
        present=present,
        groups=tuple(spread(table.designs[key][:, i].astype(np.int32)) for key, i in blueprint.groups),
        terminal=tuple(
            spread(table.designs["terminal", i, "covariates"] - x) for i, x in enumerate(blueprint.terminal_means)
        ),
        spans=tuple(spans),
    )
    observed = np.column_stack([np.where(measured, table.outcome, 0), np.where(at_risk, table.gap, 0)])
    return Layout(data, spread(observed), where, (block, place))


def side_by_side(blueprint: Blueprint, stretch: Stretch, lanes: int) -> Iterator[tuple[int, Span]]:
    """Spans of this many stretches, each with the number of its first."""
    firsts = range(0, len(stretch.subject), lanes)
    spans = _span(blueprint, stretch, np.arange(len(stretch.subject)) // lanes, stretch.subject, len(firsts), lanes)
    for index, first in enumerate(firsts):
        yield first, as_tensors(tf.nest.map_structure(itemgetter(index), spans))


def _span(
    blueprint: Blueprint, stretch: Stretch, block: np.ndarray, owner: np.ndarray, blocks: int, lanes: int
) -> Span:
    """Each stretch in the next lane of its block. With no `lanes`, there are as many as needed."""
    lane, steps = _ranks(block), stretch.log_weight.shape[1] + 1
    lanes = lanes or int(lane.max()) + 1

    def spread(values: np.ndarray) -> np.ndarray:
        grid = np.zeros((blocks, *values.shape[1:], lanes), values.dtype)
        grid[block, ..., lane] = values
        return grid

    time = spread(stretch.nodes.time.reshape(-1, steps)).reshape(blocks, -1)
    return Span(
        _fill(blueprint, stretch.nodes, (block, lane, 0 * lane), (blocks, steps, lanes, lanes)).blocks,
        np.where(time > 0, time, blueprint.scales["terminal", 0, "hazard"].gap),
        *map(spread, (stretch.edges, stretch.log_weight, stretch.events.astype(float), owner.astype(np.int32))),
    )


def _ranks(block: np.ndarray) -> np.ndarray:
    """Each entry's place among those of its block."""
    order = np.argsort(block, kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.searchsorted(block[order], block[order])
    return place


def _pack(counts: np.ndarray, lanes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's lane and first step: the longest first, each to the emptiest lane."""
    loads = [(0, lane) for lane in range(lanes)]
    order = np.argsort(-counts, kind="stable")
    places = [heapq.heapreplace(loads, (loads[0][0] + count, loads[0][1])) for count in counts[order].tolist()]
    offset, lane = np.array(places)[np.argsort(order)].T
    return lane, offset


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
