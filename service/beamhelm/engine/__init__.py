"""The tick, modes, procedures and commands that every kind of loop shares."""
