"""A Flask service for the benchmark. A request prices a basket and renders it."""

import dataclasses
import decimal
import json
import random
from typing import Dict, List

import flask

app = flask.Flask(__name__)
PAGE = app.jinja_env.from_string(
    "<table>{% for item in items %}<tr><td>{{ item.name }}<td>{{ item.price }}{% endfor %}</table>"
)


@dataclasses.dataclass
class Item:
    name: str
    price: decimal.Decimal


def load(count: int) -> List[Item]:
    chance = random.Random(count)
    return [Item(f"<{n}>", decimal.Decimal(chance.randrange(9999)) / 100) for n in range(count)]


def checksum(text: str) -> int:
    total = 0
    for character in text:
        total = (total * 31 + ord(character)) % 1000003
    return total


@app.route("/basket/<int:count>")
def basket(count: int) -> Dict[str, object]:
    items = sorted(load(count), key=lambda item: item.price)
    page = PAGE.render(items=items)
    stored = json.dumps([dataclasses.asdict(item) for item in items], default=str)
    return {"page": page, "checksum": checksum(stored), "agent": flask.request.user_agent.string}
