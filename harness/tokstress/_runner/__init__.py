"""Runs a program: threads, asyncio tasks and the threads that they hand work to, in one schedule."""
