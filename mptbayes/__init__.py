"""Multinomial processing tree models: hierarchical Bayes, maximum likelihood and simulation."""

import lazy_loader

from mptbayes.streams import protect_output

protect_output()

# The names are listed in __init__.pyi, and load on first use so that importing stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
