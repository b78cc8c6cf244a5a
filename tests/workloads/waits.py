"""waits.py contend|deadlock

Threads that wait for a lock in checkout(), beside a pool that has nothing to do.
"""

import os
import queue
import sys
import threading
import time

STOCK = threading.Lock()
JOBS: "queue.SimpleQueue[None]" = queue.SimpleQueue()


def idle_worker(number: int) -> None:
    with open("/proc/thread-self/comm", "w", encoding="ascii") as name:
        name.write(f"pool-{number}")
    JOBS.get()


def ask_supplier() -> None:
    time.sleep(0.005)


def checkout() -> None:
    with STOCK:
        ask_supplier()


def customer() -> None:
    for _ in range(20):
        checkout()


def contend() -> None:
    for number in range(30):
        threading.Thread(target=idle_worker, args=[number], daemon=True).start()
    customers = [threading.Thread(target=customer) for _ in range(4)]
    for thread in customers:
        thread.start()
    for thread in customers:
        thread.join()


def deadlock() -> None:
    with STOCK:
        os.write(1, b"paused\n")
        checkout()


globals()[sys.argv[1]]()
