"""Code that runs inside the program does no floating point, on which the program may trap."""

import platform
import re

import pytest
from hosts import BUILT, ROOT, output_of

# Arithmetic, comparisons and conversions. Moves raise no exception.
INSTRUCTIONS = {
    "x86_64": r"v?(cvt\w+|(add|sub|mul|div|sqrt|min|max|round|u?comi)[sp][sd])"
              r"|fi?(add|sub|mul|div)\w*",
    "aarch64": r"[su]cvtf|f(cvt\w*|n?m?(add|sub)|mul|div|sqrt|cmpe?|rint\w)",
}
# The hash tables of libstdc++ compute their load factor in floating point.
FUNCTIONS = r"_Prime_rehash_policy|\bstrto(d|f|ld)\b"
REDUCTIONS = "reduction.pic.o", "pair_reduction.pic.o"  # Arithmetic that the program has asked for.


def objects_of(folder):
    """Every source of the folder and of its subfolders must be in one of them."""
    # Bazel names an object after its source, without the subfolder.
    objects = [path for path in (BUILT / folder / "_objs").rglob("*.o")
               if not path.parent.name.endswith("_test")]
    names = {path.name for path in objects}
    unit = (BUILT / folder / "unit.cc").read_text() if "unit.pic.o" in names else ""
    missing = [source for source in (ROOT / folder).rglob("*.cc")
               if not source.stem.endswith("_test") and f"{source.stem}.pic.o" not in names
               and f'"{source.relative_to(ROOT)}"' not in unit]
    assert objects and not missing
    return objects


@pytest.mark.parametrize("folder", ["base", "hooks", "cache", "trace", "check", "transport/engine",
                                    "transport/shm", "transport/verbs", "interpose/mpi"])
def test_objects_have_none(folder):
    instructions = INSTRUCTIONS.get(platform.machine())
    if not instructions:
        pytest.skip("the floating-point instructions of this processor are not listed")
    for path in objects_of(folder):
        code = output_of("objdump", "--disassemble", "--reloc", "--no-show-raw-insn", path)
        found = re.search(rf"\t({instructions})\s|{FUNCTIONS}", code)
        assert path.name in REDUCTIONS or not found, path.name
        assert path.name not in REDUCTIONS or found, "the search misses real arithmetic"
