"""Prints src/relay/passthrough/catalog/commands.txt, from what a live Redis answers to COMMAND.

Run it as `python3 -m scripts.data_commands`.
"""

import json
import subprocess
from collections.abc import Iterator
from typing import Any

from scripts.common import servers

HEADER = "# Made by scripts/data_commands.py. A line is: name, arity, ACL categories, and where the keys are."


def describe_keys(spec: dict[str, Any]) -> str:
    """One key specification, in the notation of src/relay/passthrough/catalog/keys.rs."""
    flags, begin, find = set(spec["flags"]), spec["begin_search"], spec["find_keys"]
    if "unknown" in (begin["type"], find["type"]):
        return "?"
    access = ("r" if "access" in flags else "") + ("w" if flags & {"insert", "update", "delete"} else "")
    start = begin["spec"].get("index") or begin["spec"]["keyword"].lower()
    fields = ("lastkey", "keystep", "limit") if find["type"] == "range" else ("keynumidx", "firstkey", "keystep")
    return ":".join(map(str, (access or "-", start, find["type"], *(find["spec"][field] for field in fields))))


def lines(rows: list[Any]) -> Iterator[str]:
    for name, arity, _flags, _first, _last, _step, categories, _tips, specs, subcommands in rows:
        keys = [describe_keys(spec) for spec in specs if "not_key" not in spec["flags"]]
        yield " ".join([name.lower(), str(arity), ",".join(each.removeprefix("@") for each in categories), *keys])
        yield from lines(subcommands)


def table() -> str:
    with servers.running("redis") as redis:
        command = [str(servers.find("redis", "redis-cli")), "-p", str(redis.port), "--json", "COMMAND"]
        rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return "\n".join([HEADER, *sorted(lines(rows)), ""])


if __name__ == "__main__":
    print(table(), end="")
