"""Prints each message of a kept channel once, in order:  python3 follow.py URL CHANNEL"""

import sys
import time
from collections.abc import Callable

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry


def follow(url: str, channel: str, handle: Callable[[str], None], on_gap: Callable[[], None], last: str = "0") -> None:
    """Calls `handle` with each payload after the ID `last`, over any number of reconnects."""
    # Left to itself, redis-py would subscribe again with the old ID.
    client = redis.Redis.from_url(url, decode_responses=True, socket_timeout=None, retry=Retry(NoBackoff(), 0))
    while True:
        try:
            with client.pubsub(ignore_subscribe_messages=True) as pubsub:
                pubsub.subscribe(f"__since__:{last}:{channel}")
                for message in pubsub.listen():
                    this, payload = message["data"].split(" ", 1)
                    epoch, _, number = last.partition("-")
                    if number and this != f"{epoch}-{int(number) + 1}":
                        on_gap()
                    handle(payload)
                    last = this
        except redis.RedisError as error:
            print(error, file=sys.stderr)
            time.sleep(0.2)


if __name__ == "__main__":
    follow(sys.argv[1], sys.argv[2], lambda payload: print(payload, flush=True), lambda: print("(gap)"))
