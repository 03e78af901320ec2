"""Rebuild the exact samples of a run that an earlier release started, so that it can be resumed."""
