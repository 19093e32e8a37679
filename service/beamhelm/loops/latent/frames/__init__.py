"""From a camera's raw counts to a clean (z,E), or the reason why there is none."""
