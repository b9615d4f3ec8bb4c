"""The compiler and linker settings that Pinion's targets share."""

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]

# Without exceptions Pinion's frames need no personality routine, so a program's exception can
# pass through them although the library carries a private copy of the C++ runtime.
COPTS = WARNINGS + ["-fno-exceptions", "-fvisibility=hidden", "-ftls-model=initial-exec"]

def pinion_library(name, copts = [], **kwargs):
    native.cc_library(name = name, copts = COPTS + copts, linkstatic = True, **kwargs)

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
