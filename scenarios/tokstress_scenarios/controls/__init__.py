"""Controls are subjects with one known fault each, and their twins are the same subjects without the fault.

Each control and each twin is a target for `tokstress check`.
"""
