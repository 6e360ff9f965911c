"""Which engine samples an analysis."""

from mptbayes.engines.fast.engine import FastEngine
from mptbayes.engines.sampling import Engine
from mptbayes.errors import MPTError, one_of
from mptbayes.posterior.analysis import Analysis


def engine_for(analysis: Analysis, name: str | None) -> Engine:
    """Without a name, the fast one where it applies."""
    one_of("engine", name, None, "fast", "pymc")
    if name != "pymc" and (fast := FastEngine()).supports(analysis):
        return fast
    if name == "fast":
        raise MPTError("The fast engine does not support this model or prior. Leave engine= out.")
    from mptbayes.engines.pymc import PyMCEngine

    return PyMCEngine()
