"""shapes.py MILLISECONDS SHAPE...

Each shape reaches hot() in its own way. That names its thread t:SHAPE while it works, and first
prints its stack as the interpreter itself has it.
"""

import ctypes
import functools
import gc
import json
import os
import sys
import threading
import time
import zlib
from types import FrameType
from typing import Any, Callable, Coroutine, Dict, Iterator, List, Optional

SECONDS = int(sys.argv[1]) / 1000


def tell(tag: str, frame: Optional[FrameType]) -> None:
    stack = []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        stack.append([name, code.co_filename, frame.f_lineno])
        frame = frame.f_back
    os.write(1, json.dumps({"tag": tag, "stack": stack}).encode() + b"\n")


def hot(tag: str, work: Optional[Callable[[], object]] = None, seconds: float = SECONDS) -> int:
    tell(tag, sys._getframe())
    comm = os.open("/proc/thread-self/comm", os.O_WRONLY)
    end, number = time.thread_time() + seconds, 1
    os.write(comm, b"t:" + tag.encode())
    while time.thread_time() < end:
        if work:
            work()
            continue
        for step in range(2000):
            number = (number * 31 + step) % 1000003
    os.write(comm, b"idle")
    os.close(comm)
    return 0


def plain() -> None:
    hot("plain")


class Shop:
    def __init__(self, is_open: bool) -> None:
        def größe_λ() -> None:
            hot("method")

        if is_open:
            größe_λ()


def method() -> None:
    # From 3.13, a class that is called often gets a frame of the interpreter's own.
    for count in range(100):
        Shop(count == 99)


def thread() -> None:
    other = threading.Thread(target=lambda: hot("thread"))
    other.start()
    other.join()


def fork() -> None:
    if os.fork() == 0:
        os._exit(hot("fork"))
    os.wait()


def generator() -> None:
    def inner() -> Iterator[int]:
        yield 1
        yield hot("generator")

    def outer() -> Iterator[int]:
        yield from inner()

    sum(outer())


def coroutine() -> None:
    async def inner() -> int:
        return hot("coroutine")

    async def outer() -> int:
        return await inner()

    task: Coroutine[Any, Any, int] = outer()
    try:
        task.send(None)
    except StopIteration:
        pass


def deep(depth: int = 800) -> int:
    return deep(depth - 1) if depth else hot("deep")


def callback() -> None:
    def compare(_a: int, _b: int) -> int:
        return hot("callback")

    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, kind(compare))


def far() -> None:
    """Lines that are far apart and go back, and long ones, take the tables' rarer forms."""
    long_line = "x = [" + "abs(1), " * 200 + "]\n"
    source = long_line + "\n" * 5000 + "y = max(\n" + "\n" * 300 + "[0], key=lambda _: hot('far'))"
    exec(compile(source, "/srv/\U0001f40d.py", "exec"))


def reuse() -> None:
    """Each function is freed before the next one is made, which gets the same addresses."""
    for count in range(40):
        name, call = f"job{count:02}", f"hot('reuse{count:02}', None, SECONDS / 20)"
        scope: Dict[str, Any] = {"hot": hot, "SECONDS": SECONDS}
        exec(f"def {name}():" + "\n" * (1 + count % 3) + f"  {call}", scope)
        scope.pop(name)()


def compress() -> None:
    data = os.urandom(1 << 16)
    hot("compress", functools.partial(zlib.compress, data))


def collect() -> None:
    kept: List[List[int]] = [[] for _ in range(100_000)]
    hot("collect", gc.collect)
    kept.clear()


def left(step: int) -> Iterator[int]:
    yield left_leaf(step)


def right(step: int) -> Iterator[int]:
    yield right_leaf(step)


def left_leaf(step: int) -> int:
    return step


def right_leaf(step: int) -> int:
    return step


def go_left() -> None:
    sum(left(0), sum(map(left_leaf, (1, 2))))


def go_right() -> None:
    sum(right(0), max((1, 2), key=right_leaf))


def hurry() -> None:
    """Does little but start and end calls, so that samples find frames half made."""
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        for _ in range(100):
            go_left()
            go_right()


def damaged(tag: str, caller: Callable[[int], int]) -> None:
    """Gives this frame another caller for a while. The offsets are those of 3.11."""
    frame = ctypes.c_uint64.from_address(id(sys._getframe()) + 24).value
    link = ctypes.c_uint64.from_address(frame + 48)
    comm, true_caller = os.open("/proc/thread-self/comm", os.O_WRONLY), link.value
    end = time.thread_time() + SECONDS
    link.value = caller(frame)
    os.write(comm, b"t:" + tag.encode())
    while time.thread_time() < end:
        sum(range(10_000))
    os.write(comm, b"idle")
    link.value = true_caller


def damage() -> None:
    damaged("loop", lambda frame: frame)
    damaged("wild", lambda _: 1 << 40)
    damaged("other", lambda _: id(SECONDS))


def pause() -> None:
    tell(str(threading.get_ident()), sys._getframe())
    os.write(1, b"paused\n")
    os.read(0, 1)


for shape in sys.argv[2:]:
    globals()[shape]()
