"""Rings on pyAT and linacs on Cheetah."""
