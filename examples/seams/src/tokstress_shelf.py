"""A transport: a file of the `shelve` module, which another process opens."""

import multiprocessing
import shelve
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from tokstress.plugins import Task, Transport


class Shelf(Transport):
    name = "shelf"
    description = "a shelve file, opened by a new process"

    def carry(self, subject: object, task: Task) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            with shelve.open(path := f"{folder}/shelf") as shelf:
                shelf["subject"] = subject
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                return pool.submit(there, path, task).result()


def there(path: str, task: Task) -> Any:
    with shelve.open(path) as shelf:
        return task(shelf["subject"])
