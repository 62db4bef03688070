"""Programs to watch that need only tokenizers, and so start at once: `python bare_programs.py NAME`."""

import asyncio
import contextlib
import copy
import http.client
import http.server
import os
import queue
import resource
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tokenizers import Tokenizer, models, pre_tokenizers


def new():
    tok = Tokenizer(models.WordLevel({"rain": 0, "?": 1}, "?"))
    tok.pre_tokenizer = pre_tokenizers.Whitespace()
    return tok


def encode(tok, length):
    tok.enable_truncation(length)
    return tok.encode("rain " * 20).ids


def sound():
    encode(new(), 4)


def races(*names):
    tok, end = new(), time.monotonic() + 0.5

    def repeat(length):
        while time.monotonic() < end:
            encode(tok, length)
            time.sleep(0.005)

    threads = [threading.Thread(target=repeat, args=[length]) for length in (4, 8)]
    for thread, name in zip(threads, names, strict=False):
        thread.name = name
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def races_with_no_room(how):
    """After one sound call, nothing more can be written down."""
    sound()
    notes = os.environ["TOKSTRESS_WATCH"]
    if how == "removed":
        shutil.rmtree(os.path.dirname(notes))
    elif how == "no_files":
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    else:  # as on a full disk, a write fails or is cut short
        room = os.path.getsize(notes) + {"full": 0, "nearly_full": 10}[how]
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    races()


# Servers, each with a client that waits for every answer.


def handler_with(guard):
    tok, lock, local, box = new(), threading.Lock(), threading.local(), queue.Queue()
    box.put(tok if guard == "queue" else object())

    def handle(length):
        if guard == "lock":
            with lock:
                encode(tok, length)
        elif guard == "thread_local":
            if not hasattr(local, "tok"):
                local.tok = copy.deepcopy(tok)
            encode(local.tok, length)
        elif guard == "queue":
            encode(borrowed := box.get(), length)
            box.put(borrowed)
        elif guard == "one_for_each_request":
            encode(own := new(), length)
            encode(own, length + 1)
        else:
            box.put(box.get())  # a connection, which has nothing to do with the tokenizer
            encode(tok, length)

    return handle


def serves_on_a_pool(guard="none", pool="asyncio"):
    handle = handler_with(guard)

    async def main():
        run, lock = asyncio.to_thread, asyncio.Lock()
        if pool == "anyio":
            from anyio.to_thread import run_sync as run
        if guard == "one_worker":
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))

        async def request(length):
            async with lock if guard == "async_lock" else contextlib.nullcontext():
                await run(handle, length)

        for length in (4, 8) * 2:
            await asyncio.create_task(request(length))
            await asyncio.sleep(0.002)

    asyncio.run(main())


def serves_http(connections):
    handle = handler_with("none")

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.0" if connections == "new" else "HTTP/1.1"

        def do_GET(self):
            handle(int(self.path[1:]))
            self.send_response(204)
            self.end_headers()

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = http.client.HTTPConnection(*server.server_address)
    for length in (4, 8) * 5:
        client.request("GET", f"/{length}")
        client.getresponse().read()


def borrows_on_the_loop(how):
    """With `queue`, `grows` and `asyncio` each copy is in one hand at a time. With `twice` it is not."""
    tok, pool = new(), asyncio.Queue() if how == "asyncio" else queue.Queue()
    for _ in range(0 if how == "grows" else 3):
        pool.put_nowait(tok if how == "twice" else copy.deepcopy(tok))

    @contextlib.contextmanager
    def borrowed():
        try:
            own = pool.get_nowait()
        except queue.Empty:
            own = copy.deepcopy(tok)
        yield own
        pool.put_nowait(own)

    def call(length):
        with borrowed() as own:
            encode(own, length)

    async def request(length):
        if how == "asyncio":
            with borrowed() as own:
                await asyncio.to_thread(encode, own, length)
        else:
            await asyncio.to_thread(call, length)
        call(16)

    async def main():
        for _ in range(4):
            await asyncio.gather(request(4), request(8))

    asyncio.run(main())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
