"""Let nutpie go on from where a jump ends, with its tuning intact.

nutpie cannot be moved between transitions, so the density moves instead. Each jump spends one
transition, which is not a draw. Its first leapfrog step finds the density shifted, so that the
jump's end lies right there, and raised so far that NUTS must accept that point. The second step is
refused, which ends the trajectory.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptbayes.engines.fast.compiled.callbacks import callbacks
from mptbayes.engines.fast.compiled.memory import LANDING, MOVING
from mptbayes.engines.fast.jumps import Jumper
from mptbayes.engines.fast.target import Workspace
from mptbayes.errors import MPTError

# Far above any change in energy, and yet sums of it leave the density eight digits.
_LIFT = 1e4
# A non-finite density rejects a Gibbs update only rarely. More rejections mean that nutpie does not
# accept the positions, and that the chain lacks the updates on which its mixing depends.
_MAX_REJECTED_PROPORTION = 0.05
_MAX_REJECTED_IN_SHORT_RUN = 2
_AFTER_TRANSITION = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_uint64] * 2, *[ctypes.c_void_p] * 3)


class PlainChain:
    """What nutpie is asked for, and what it calls after each transition."""

    def __init__(self, space: Workspace, transitions: int) -> None:
        self.space, self.transitions = space, transitions
        self.after_transition: Any = callbacks().record_draw

    def statistics(self, columns: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """From those of nutpie's transitions after warm-up, those of the posterior's."""
        return columns


class JumpingChain(PlainChain):
    """`jump` changes a position in place, and leaves the posterior as it is."""

    def __init__(self, space: Workspace, transitions: int, jump: Jumper) -> None:
        self._jump, self._left = jump, range(space.memory.tune, transitions, jump.period)
        super().__init__(space, transitions + len(self._left))
        self._record = _AFTER_TRANSITION(callbacks().record_draw.address)
        self._lifts: list[float] = []
        self._rejected_count = 0
        self._departure = self._offset = np.empty(0)
        self._callback = _AFTER_TRANSITION(self._after_transition)
        address = ctypes.cast(self._callback, ctypes.c_void_p).value
        self.after_transition = SimpleNamespace(address=address)

    def _after_transition(self, size: int, n: int, point: int, output: int, table: int) -> int:
        memory = self.space.memory
        state, x = memory.jump, np.frombuffer((ctypes.c_double * size).from_address(point))
        if state.phase[0] != MOVING:
            # Where the density is not finite nutpie stays put, and the jump is rejected.
            if np.array_equal(x, self._departure):
                self._rejected_count += 1
                state.offset[:] = self._offset
                state.lift[0] -= _LIFT
            state.phase[0] = MOVING
            self._lifts.append(state.lift[0])
            return 0
        np.add(x, state.offset, out=state.position)
        self._record(size, n, state.position.ctypes.data, output, table)
        if memory.transitions[0] in self._left:
            self._departure, self._offset = x.copy(), state.offset.copy()
            self._jump(state.position)
            state.phase[0] = LANDING
            state.lift[0] += _LIFT
        return 0

    def statistics(self, columns: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        assert len(self._lifts) == len(self._left), "a jump failed"
        limit = max(_MAX_REJECTED_PROPORTION * len(self._left), _MAX_REJECTED_IN_SHORT_RUN)
        if self._rejected_count > limit:
            raise MPTError(
                f"nutpie rejected the positions of {self._rejected_count} of {len(self._left)}"
                " Gibbs updates, so the draws may miss a mode. Reinstall mptbayes to get the"
                " nutpie version that it requires, or fit with engine='pymc'."
            )
        period = self._jump.period
        own = {name: np.delete(values, np.s_[:: period + 1]) for name, values in columns.items()}
        return own | {
            "energy": own["energy"] + np.repeat(self._lifts, period)[: len(own["energy"])]
        }
