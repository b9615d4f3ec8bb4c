"""Runs the verbs lane on the double of libibverbs, and reads what that has counted."""

import json

from hosts import BUILT, ROOT, ranks
from jobs import pinion, plain_program


def on_double(devices=None, faults="", lanes="verbs", **options):
    shapes = {} if devices is None else {"FAKE_VERBS_DEVICES": devices}
    return {**pinion(lanes=lanes, **options), "FAKE_VERBS_FAULTS": faults, **shapes,
            "LD_PRELOAD": BUILT / "tests/fake_verbs/libpinion.so"}


def on_nodes(variables, **placement):
    """Adds the preload that makes nodes of one machine: give NODE or RANKS_PER_NODE."""
    preload = plain_program(ROOT / "tools/benchmarks/other_node.c", "-shared", "-fPIC")
    return {**variables, **placement, "LD_PRELOAD": f"{variables['LD_PRELOAD']}:{preload}"}


def on_three_routes(*command, **variables):
    """Four ranks: 0 and 1 share a node, 2 reaches them by verbs, and 3 has no adapter."""
    def node(number, devices=None):
        return on_nodes({**on_double(devices, lanes="auto"), **variables}, NODE=number)
    return (ranks(2, node(0), *command), ranks(1, node(1), *command),
            ranks(1, node(2, ""), *command))


def adapter_counts(folder):
    """By rank."""
    paths = sorted(folder.glob("verbs.*.json"), key=lambda path: int(path.name.split(".")[1]))
    return [json.loads(path.read_text()) for path in paths]
