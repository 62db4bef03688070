"""The built-in scenarios and their known-broken controls. Only scenario ids are stable, not this code."""
