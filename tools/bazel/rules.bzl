"""The compiler and linker settings that Pinion's targets share."""

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]

# Without exceptions Pinion's frames need no personality routine, so a program's exception can
# pass through them although the library carries a private copy of the C++ runtime.
COPTS = WARNINGS + ["-fno-exceptions", "-fvisibility=hidden", "-ftls-model=initial-exec"]

def pinion_library(name, copts = [], **kwargs):
    native.cc_library(name = name, copts = COPTS + copts, linkstatic = True, **kwargs)

def one_unit(name, srcs):
    """Makes NAME.cc, which includes `srcs`. The library lists them as its textual headers.

    The headers are then read once, which takes a quarter of the time, and the calls between the
    files can be inlined.
    """
    lines = ['#include "%s/%s"' % (native.package_name(), source) for source in srcs]
    native.genrule(
        name = name,
        outs = [name + ".cc"],
        cmd = "cat >$@ <<'END'\n%s\nEND" % "\n".join(lines),
    )

def pinion_test(name, deps, linkopts = [], **kwargs):
    native.cc_test(
        name = name,
        size = "small",
        srcs = [name + ".cc"],
        copts = WARNINGS,
        linkopts = ["-lgtest_main", "-lgtest", "-pthread"] + linkopts,
        linkstatic = True,
        deps = deps,
        **kwargs
    )

def preload_library(name, deps = ["//interpose/mpi"], linkopts = [], **kwargs):
    """Links the libc hooks and `deps` into a library that needs only glibc to load."""
    native.cc_binary(
        name = name,
        linkshared = True,
        features = ["-supports_start_end_lib"],  # For GNU ld; see below.
        linkopts = [
            # gold turns the hooks' non-default symbol versions into default ones.
            "-fuse-ld=bfd",
            "-Wl,--version-script=$(location //interpose:exports.lds)",
            "-Wl,-z,defs,-z,nodelete,--exclude-libs,libstdc++.a:libgcc.a:libgcc_eh.a",
            "-static-libgcc",
            "-pthread",
            "-ldl",
        ] + linkopts,
        deps = ["//interpose:exports.lds", "//interpose/libc"] + deps,
        **kwargs
    )
