"""Finds the CUDA Toolkit's driver header. `:headers` defines PINION_HAVE_CUDA where there is one."""

_BUILD = """cc_library(
    name = "headers",
    hdrs = glob(["include/*.h"], allow_empty = True),
    defines = {defines},
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _cuda_toolkit_impl(ctx):
    named = ctx.os.environ.get("CUDA_HOME")
    roots = [named] if named else ["/usr/local/cuda", "/opt/cuda", "/usr"]
    found = [root for root in roots if ctx.path(root + "/include/cuda.h").exists]
    if found:
        ctx.symlink(found[0] + "/include/cuda.h", "include/cuda.h")
    else:
        # buildifier: disable=print
        print("No include/cuda.h under " + ", ".join(roots) + ": building without CUDA. CUDA_HOME names a toolkit.")
    ctx.file("BUILD", _BUILD.format(defines = ["PINION_HAVE_CUDA"] if found else []))
    ctx.file("found.bzl", "HAVE_CUDA = {}\n".format(bool(found)))

cuda_toolkit = repository_rule(implementation = _cuda_toolkit_impl, environ = ["CUDA_HOME"], local = True)
