"""A folder for each kind of subject. It holds that kind's calls, plans, wording, cures and timing."""
