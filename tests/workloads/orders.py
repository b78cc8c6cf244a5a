"""The demo's job: it makes up orders, checks and prices them, and archives the invoices.

It waits for a lock that an auditor holds, and it never forgets a request. With `strict`, each
address is checked several times.
"""

import decimal
import json
import random
import re
import sys
import threading
import time
import zlib
from typing import Dict, List

Order = Dict[str, str]
ADDRESS = re.compile(r"[a-z0-9.]+@[a-z]+\.[a-z]+")
LEDGER = threading.Lock()
SEEN: List[bytes] = []
CHECKS = 8 if "strict" in sys.argv else 1


def receive(count: int) -> str:
    prices = (random.randrange(9999) / 100 for _ in range(count))
    return json.dumps([{"to": f"n{price}@shop.test", "price": str(price)} for price in prices])


def checksum(text: str) -> int:
    total = 0
    for character in text * CHECKS:
        total = (total * 31 + ord(character)) % 97
    return total


def validate(orders: List[Order]) -> List[Order]:
    return [order for order in orders if ADDRESS.fullmatch(order["to"]) and checksum(order["to"])]


def with_tax(order: Order) -> decimal.Decimal:
    return (decimal.Decimal(order["price"]) * 119 / 100).quantize(decimal.Decimal("0.01"))


def invoice(orders: List[Order]) -> str:
    return "\n".join(f"{order['to']} {with_tax(order)}" for order in orders)


def archive(invoices: str) -> bytes:
    return zlib.compress(invoices.encode(), 9)


def remember(request: str) -> str:
    SEEN.append(request.encode() * 8)
    return request


def book() -> None:
    with LEDGER:
        pass


def audit() -> None:
    while True:
        with LEDGER:
            time.sleep(0.04)
        time.sleep(0.01)


def serve(requests: int) -> None:
    threading.Thread(target=audit, daemon=True).start()
    for _ in range(requests):
        archive(invoice(validate(json.loads(remember(receive(2000))))))
        book()


serve(100)
