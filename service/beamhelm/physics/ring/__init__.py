"""Storage rings on pyAT: lattices, error ensembles and closed orbits.

Orbits and kicks list every horizontal device in ring order, then every vertical one.
"""

import contextlib
import io

# Without matplotlib, importing pyAT prints advice that would end up in a command's JSON.
with contextlib.redirect_stdout(io.StringIO()):
    import at  # noqa: F401
