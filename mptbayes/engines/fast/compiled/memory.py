"""All that one chain's compiled code reads and writes, as structs (kernel/structs.py).

Participants and items are units. They lie in blocks of lanes, and their effects stand in the
parameterisation's order. A group's coordinates above the units are `hyper`: those of each kind of
unit's population, then the coefficients of terms. The gradient "of" a quantity is that of the
log density with respect to it.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptbayes.kernel.lanes import LaneArray
from mptbayes.kernel.mixtures import Mixtures
from mptbayes.kernel.structs import Indices, RowArray, Singles
from mptbayes.trees.program import Floats, Program

# Families.
TRAIT, BETA, FIXED_BETA = range(3)
# Phases of a jump.
MOVING, LANDING, LANDED = range(3)


class ScalarPrior(NamedTuple):
    """priors.py lists the kinds and what they read. `log_height` is ln density at `location`."""

    kind: int
    log_height: float = 0
    location: float = 0
    scale: float = 1
    df: float = 1
    alpha: float = 1
    beta: float = 1


class CauchyBlock(NamedTuple):
    """Coefficients that are jointly standard multivariate Cauchy."""

    members: Annotated[Indices, "member"]


class PopulationPriors(NamedTuple):
    """`centres` and `spreads` are by effect; trait.py and beta.py say what they are priors of.

    `log_constant` normalises the prior of the correlations. Without `has_correlation_prior`,
    another group with the same coordinates counts that prior.
    """

    family: int
    centres: tuple[ScalarPrior, ...]
    spreads: tuple[ScalarPrior, ...]
    lkj_eta: float = 1
    shape_floor: float = 0
    log_constant: float = 0
    has_correlation_prior: int = 1


class CoefficientPriors(NamedTuple):
    """`log_constant` normalises the Cauchy blocks."""

    each: tuple[ScalarPrior, ...]
    cauchy_blocks: tuple[CauchyBlock, ...] = ()
    log_constant: float = 0


class Entry(NamedTuple):
    """Of a sparse matrix."""

    source: int
    target: int
    weight: float


class CrossedTerm(NamedTuple):
    """The `effect` of `units[kind]`, which adds to the parameter `target`.

    `place` finds it in `effects` and `scores`, which are flat views of the units' arrays. Places
    are `alike` if no row's participants differ in them. The coordinate `hyper[intercept]`
    includes `swept` times the effect's mean.
    """

    kind: int
    effect: int
    target: int
    swept: float
    intercept: int
    alike: int
    place: Annotated[NDArray[np.uint32], "block row row_lane"]
    values: Annotated[RowArray, "block row"]
    effects: Annotated[Floats, "flat"]
    scores: Annotated[Floats, "flat"]


class Rows(NamedTuple):
    """Each participant's rows of counts. A term adds to its target parameter.

    `to_parameters` leads from effects to parameters. `shift_weights` lead from the rows' offsets of
    each `effect_target` to the design's effects, and `to_shifts` from those to the sampler's.
    If some participants may be contaminants, `at_random` has each one's log likelihood as such.
    `further` has the log likelihood's terms beside that of the counts. `address` is that of
    rows.py's C function for the arrays' type of lanes.
    """

    further: tuple[Mixtures, ...]  # first, so that their programs may have other lengths
    address: int
    program: Program
    single_trials: int
    counts: Annotated[RowArray, "block row category"]
    shift_weights: Annotated[RowArray, "block row effect"]
    effect_target: Annotated[Indices, "effect"]
    to_parameters: tuple[Entry, ...]
    to_shifts: tuple[Entry, ...]
    loadings: Annotated[RowArray, "block row effect"]
    at_random: Annotated[LaneArray, "contaminated_block"]
    term_target: Annotated[Indices, "coefficient"]
    term_values: Annotated[RowArray, "block row coefficient"]


class RowBuffers(NamedTuple):
    """For the block at hand, except that `coefficient_gradient` adds up over blocks."""

    density: Annotated[LaneArray, "one"]
    effects: Annotated[RowArray, "effect"]
    effect_scores: Annotated[RowArray, "effect"]
    offsets: Annotated[RowArray, "row parameter"]
    probits: Annotated[RowArray, "parameter"]
    scores: Annotated[RowArray, "row parameter"]
    slots: Annotated[RowArray, "slot"]
    coefficient_gradient: Annotated[LaneArray, "coefficient"]


class PopulationBuffers(NamedTuple):
    """The scale is signed. Only beta populations have α and β. Gradients add up over blocks.

    `location` is μ, or the probit value of a mean. Its gradient is at first an umbrella's alone.
    """

    location: Annotated[Floats, "effect"]
    location_gradient: Annotated[Floats, "effect"]
    centre: Annotated[Floats, "effect"]
    scale: Annotated[Floats, "effect"]
    alpha: Annotated[Floats, "effect"]
    beta: Annotated[Floats, "effect"]
    centre_gradient: Annotated[LaneArray, "effect"]
    scale_gradient: Annotated[LaneArray, "effect"]
    alpha_gradient: Annotated[LaneArray, "effect"]
    beta_gradient: Annotated[LaneArray, "effect"]


# Those of kernel/squares.py, and the vectors that they multiply.
_Square = Annotated[Floats, "padded_effect padded_effect"]
_Vector = Annotated[LaneArray, "padded_effect"]
_Pairs = Annotated[Floats, "padded_pair"]


class CorrelationBuffers(NamedTuple):
    """The correlation matrix is UU' with the upper triangular `root` U, and K is its inverse.

    `partials` are the tanh of the coordinates, and `slopes` the derivatives of U's entries by their
    own coordinates.
    """

    root: _Square
    inverse_root: _Square
    inverse_root_transposed: _Square
    partials: _Pairs
    sech: _Pairs
    log_sech: _Pairs
    slopes: _Pairs
    precision: _Square
    precision_gradient: _Square
    product: _Square
    negative_root_gradient: _Square


class WhiteningBuffers(NamedTuple):
    """The symbols are those of whitening.py. Units with an own H use `factor`, and no squares."""

    factor: Annotated[LaneArray, "own_effect own_effect"]  # G
    upper: _Square  # G', and then M
    inverse: _Square  # the inverse of G
    inverse_transposed: _Square
    product: _Square  # dP
    factorised: Annotated[Indices, "one"]
    column: Annotated[Floats, "effect"]
    middle: Annotated[LaneArray, "effect effect"]  # -M
    spread: Annotated[LaneArray, "effect effect"]  # -dK
    informed_centre: _Vector  # H(m + t)
    residual: _Vector  # r
    linear_term: _Vector  # b
    whitened_mean: _Vector  # a
    whitened: _Vector  # z + a
    standardised: _Vector  # v
    bounded: _Vector  # v, or the u of ceilings.py
    ceiling_gradient: _Vector
    gradient: _Vector  # dv, and then the part of dt that the rows' scores lack
    z_gradient: _Vector
    linear_term_gradient: _Vector  # db
    linear_term_total: _Vector  # -s∘db, summed over blocks that share H and have no t
    room: _Vector


class Record(NamedTuple):
    """One chain's draws for a kind of units. Only pilot runs keep scores."""

    coefficients: Annotated[Floats, "draw coefficient"]
    centre: Annotated[Floats, "draw effect"]
    scale: Annotated[Floats, "draw effect"]
    alpha: Annotated[Floats, "draw effect"]
    beta: Annotated[Floats, "draw effect"]
    root: Annotated[Floats, "draw trait_effect trait_effect"]
    effects: Annotated[Singles, "draw unit effect"]
    scores: Annotated[Singles, "scored_draw unit effect"]


class Units(NamedTuple):
    """Participants, or the levels of a crossed column. The first `n_correlated` effects correlate.

    Their coordinates start at `hyper[start]`, and at `z_start` in the sampler's position.
    `to_centres` leads from locations to centres. Without `own_information`, all share
    `information`. `densities` has each one's f of whitening.py. Scales are `unsigned` where
    populations with their own SDs share correlations, which a sign would flip in one of them.
    terms.py says what `mean_stretch` and the `stretched` z of items are.
    """

    n_units: int
    start: int
    z_start: int
    n_correlated: int
    unsigned: int
    present: Annotated[LaneArray, "block"]
    priors: PopulationPriors
    has_mean: Annotated[Indices, "effect"]
    attenuation: Annotated[Floats, "effect"]
    bend: Annotated[Floats, "effect"]
    mean_stretch: Annotated[Floats, "effect"]
    has_ceiling: Annotated[Indices, "effect"]
    ceilings: Annotated[LaneArray, "block effect"]
    to_centres: tuple[Entry, ...]
    information: _Square
    own_information: Annotated[LaneArray, "own_block effect effect"]
    information_vector: Annotated[LaneArray, "block effect"]
    # The rest is written at every evaluation.
    stretched: Annotated[Floats, "item_z"]
    stretched_gradient: Annotated[Floats, "item_z"]
    densities: Annotated[LaneArray, "block"]
    effects: Annotated[LaneArray, "block effect"]
    shifts: Annotated[LaneArray, "block effect"]
    scores: Annotated[LaneArray, "block effect"]
    population: PopulationBuffers
    correlations: CorrelationBuffers
    whitening: WhiteningBuffers
    record: Record


class GroupMemory(NamedTuple):
    """The first `units` are the participants. `hyper_index` finds `hyper` in the position.

    `umbrella` has the group's weights for its effects' locations, and then for its coefficients.
    The units after the first `n_owned_kinds` are items that an earlier group evaluates.
    """

    units: tuple[Units, ...]
    n_owned_kinds: int
    first_coefficient: int
    hyper_index: Annotated[Indices, "hyper"]
    rows: Rows
    crossed: tuple[CrossedTerm, ...]
    priors: CoefficientPriors
    umbrella: Annotated[Floats, "form column"]
    # The rest is written at every evaluation.
    hyper: Annotated[Floats, "hyper"]
    hyper_gradient: Annotated[Floats, "hyper"]
    row_buffers: RowBuffers


class Jump(NamedTuple):
    """The density is that at nutpie's point plus `offset`, which is `position`, raised by `lift`.

    engines/fast/landing.py says what for. A chain that never jumps has empty arrays.
    """

    phase: Annotated[Indices, "one"]
    lift: Annotated[Floats, "one"]
    offset: Annotated[Floats, "jumping_coordinate"]
    position: Annotated[Floats, "jumping_coordinate"]


class ChainMemory(NamedTuple):
    """`positions` keeps as many of the last draws as it has rows.

    `evaluate` is the address of the C function for the density.
    """

    evaluate: int
    n_hyper: int
    tune: int
    thin: int
    transitions: Annotated[Indices, "one"]
    positions: Annotated[Floats, "kept_draw coordinate"]
    density: Annotated[Floats, "one"]
    gradient: Annotated[Floats, "coordinate"]
    umbrella_centre: Annotated[Floats, "form"]
    jump: Jump
    groups: tuple[GroupMemory, ...]
