"""Finds the CUDA Toolkit's headers. `:headers` defines PINION_HAVE_CUDA where there is one."""

# Named one by one, since the toolkit's folder may be /usr/include. Only cuda.h is required.
_DRIVER_HEADERS = ["cuda.h", "cudaTypedefs.h"]
_RUNTIME_HEADERS = [
    "builtin_types.h",
    "crt/host_defines.h",
    "cuda_device_runtime_api.h",
    "cuda_runtime_api.h",
    "device_types.h",
    "driver_types.h",
    "surface_types.h",
    "texture_types.h",
    "vector_types.h",
]

_BUILD = """cc_library(
    name = "headers",
    hdrs = glob(["include/**/*.h"], allow_empty = True),
    defines = {defines},
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _link_headers(ctx, root, names):
    """Links those that the toolkit has, and says whether it has them all."""
    present = [name for name in names if ctx.path(root + "/include/" + name).exists]
    for name in present:
        ctx.symlink(root + "/include/" + name, "include/" + name)
    return present == names

def _is_recent(ctx, header):
    """Whether it has the newest function that Pinion calls, which came with CUDA 11.7."""
    return ctx.path(header).exists and "cuMemGetHandleForAddressRange" in ctx.read(header)

def _cuda_toolkit_impl(ctx):
    named = ctx.os.environ.get("CUDA_HOME")
    roots = [named] if named else ["/usr/local/cuda", "/opt/cuda", "/usr"]
    found = [root for root in roots if _is_recent(ctx, root + "/include/cuda.h")]
    runtime = False
    if found:
        _link_headers(ctx, found[0], _DRIVER_HEADERS)
        runtime = _link_headers(ctx, found[0], _RUNTIME_HEADERS)
    else:
        # buildifier: disable=print
        print("No include/cuda.h of CUDA 11.7 or later under " + ", ".join(roots) + ": building without CUDA. CUDA_HOME names a toolkit.")
    ctx.file("BUILD", _BUILD.format(defines = ["PINION_HAVE_CUDA"] if found else []))
    ctx.file("found.bzl", "HAVE_CUDA = {}\nHAVE_CUDA_RUNTIME = {}\n".format(bool(found), runtime))

cuda_toolkit = repository_rule(implementation = _cuda_toolkit_impl, environ = ["CUDA_HOME"], local = True)
