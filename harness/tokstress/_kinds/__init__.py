"""Each folder here holds one kind of subject: its calls, plans, wording, cures and timing."""
