"""The checks that stand between a proposal and the machine."""
