"""Storage rings on pyAT: lattices, error ensembles and closed orbits.

Orbits and kicks list every horizontal device in ring order, then every vertical one.
"""
