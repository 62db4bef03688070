"""This package runs a program's threads, asyncio tasks and worker threads under one schedule."""
