"""Services that go wrong only over a whole request. Each module is also their file of requests."""
