"""This package has each kind of plan: its data, its job in a child, and how its faults are reported."""
