"""Latentia's statistics: data frames in, fitted models out. Start at `registry.run`."""
