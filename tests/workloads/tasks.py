"""Threads and asyncio tasks that wait. Each function is named for what it waits for.

With `churn`, tasks keep changing between two chains of awaits instead.
"""

import asyncio
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Generator

HOUR = 3600
held = threading.Lock()


def in_lock() -> None:
    held.acquire()


def in_condition() -> None:
    queue.Queue[int]().get()


def in_socket() -> None:
    near, far = socket.socketpair()
    near.settimeout(HOUR)
    near.makefile("rb").read(1)


def in_pipe() -> None:
    os.read(os.pipe()[0], 1)


def in_poll() -> None:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("")
    listener.listen()
    listener.accept()


def in_timer() -> None:
    time.sleep(HOUR)


def in_child() -> None:
    subprocess.run(["sleep", str(HOUR)], check=True)


class Delay:
    def __await__(self) -> Generator[object, None, None]:
        yield from asyncio.sleep(HOUR).__await__()


async def pages() -> AsyncIterator[int]:
    await Delay()
    yield 1


async def for_timer() -> None:
    async for _ in pages():
        pass


async def for_lock() -> None:
    lock = asyncio.Lock()
    async with lock:
        await lock.acquire()


async def for_condition() -> None:
    await asyncio.Queue[int]().get()


async def for_socket() -> None:
    near, far = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=near)
    await reader.read(1)


async def request(step: Callable[[], Coroutine[None, None, None]]) -> None:
    await step()


async def left_inner() -> None:
    await asyncio.sleep(0)


async def right_inner() -> None:
    await asyncio.sleep(0)


async def left() -> None:
    await left_inner()


async def right() -> None:
    await right_inner()


async def churn() -> None:
    while True:
        await left()
        await asyncio.create_task(right())


async def main() -> None:
    if sys.argv[1:] == ["churn"]:
        tasks = [asyncio.create_task(churn()) for _ in range(50)]
    else:
        steps = [for_lock, for_condition, for_socket] + [for_timer] * int(sys.argv[1])
        tasks = [asyncio.create_task(request(step)) for step in steps]
    for _ in range(10):
        await asyncio.sleep(0)
    print("paused", flush=True)
    await asyncio.gather(*tasks)


held.acquire()
for wait in in_lock, in_condition, in_socket, in_pipe, in_poll, in_timer, in_child:
    threading.Thread(target=wait, name=f"wörker that is {wait.__name__}", daemon=True).start()
asyncio.run(main())
