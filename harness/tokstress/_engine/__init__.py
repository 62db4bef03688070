"""What touches a subject. Apart from the oracle and `frames`, it runs in supervised children only."""
