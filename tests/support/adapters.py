"""Runs the verbs lane on the double of libibverbs, and reads what that has counted."""

import json

from hosts import BUILT
from jobs import pinion


def on_double(devices=None, faults="", lanes="verbs", **options):
    shapes = {} if devices is None else {"FAKE_VERBS_DEVICES": devices}
    return {**pinion(lanes=lanes, **options), "FAKE_VERBS_FAULTS": faults, **shapes,
            "LD_PRELOAD": BUILT / "tests/fake_verbs/libpinion.so"}


def adapter_counts(folder):
    """By rank."""
    paths = sorted(folder.glob("verbs.*.json"), key=lambda path: int(path.name.split(".")[1]))
    return [json.loads(path.read_text()) for path in paths]
