"""A typical run, as the real pipeline exports it."""

import random
from pydoc_data.topics import topics
from typing import Any

from tests.support.watch import Watch, chat, result, user
from tests.support.wire import Turn

STEPS = 10
_WORDS = " ".join(topics.values()).split()


def typical_runs(count: int, seed: int = 1) -> Any:
    """Each has a 2 kB system prompt, and ten steps whose tools return 2 kB of random English words."""
    chance = random.Random(seed)

    def prose(size: int) -> str:
        return " ".join(chance.choices(_WORDS, k=size // 3))[:size]

    watch, system = Watch(), {"role": "system", "content": prose(2048)}
    for _ in range(count):
        messages = [system, user(prose(200))]
        for step in range(STEPS):
            chat(messages, Turn(tools=[(f"tool_{step % 5}", {"query": prose(40)})]))
            messages.append(result(prose(2048)))
        chat(messages, Turn(prose(400)))
    return watch.at_exit()
