"""The tests that the pytest plugin adds."""
