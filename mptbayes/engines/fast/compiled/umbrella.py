"""A normal penalty on linear forms of the locations, which holds a chain in a tail."""

from mptbayes.engines.fast.compiled.memory import ChainMemory
from mptbayes.kernel.jit import inlined


@inlined
def umbrella_density(chain: ChainMemory) -> float:
    """Adds its gradient to those of the locations and coefficients."""
    density = 0.0
    for form in range(len(chain.umbrella_centre)):
        gap = -chain.umbrella_centre[form]
        for group in chain.groups:
            weights, locations = group.umbrella[form], group.units[0].population.location
            for k in range(len(weights)):
                at = group.first_coefficient + k - len(locations)
                gap += weights[k] * (locations[k] if k < len(locations) else group.hyper[at])
        density -= 0.5 * gap * gap
        for group in chain.groups:
            weights, gradient = group.umbrella[form], group.units[0].population.location_gradient
            for k in range(len(gradient)):
                gradient[k] -= gap * weights[k]
            for k in range(len(gradient), len(weights)):
                group.hyper_gradient[group.first_coefficient + k - len(gradient)] -= (
                    gap * weights[k]
                )
    return density
