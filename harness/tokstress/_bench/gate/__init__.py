"""Baselines, and judging a candidate against one."""
