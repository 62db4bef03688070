"""This package has the built-in scenarios, and the subjects that are known to fail them.

Only the scenarios' ids are stable. This code may change in any release.
"""
