"""Local stand-ins for the rule sets that Bazel's default workspace would download.

Plain cc_* targets use none of their content, but Bazel loads them all the same. With these in
their place a build needs no network.
"""

def _aliases(names):
    return "".join(["{0} = native.{0}\n".format(name) for name in names])

def _stand_in_impl(ctx):
    ctx.file("WORKSPACE", "")
    ctx.file("BUILD", "")
    for path, content in ctx.attr.files.items():
        ctx.file(path, content)

_stand_in = repository_rule(implementation = _stand_in_impl, attrs = {"files": attr.string_dict()})

def _language(name, folder, rules):
    _stand_in(name = name, files = {folder + "/BUILD": "", folder + "/defs.bzl": _aliases(rules)})

# buildifier: disable=unnamed-macro
def stand_in_repositories():
    """Declares every stand-in."""
    _language("rules_cc", "cc", ["cc_binary", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"])
    _language("rules_java", "java", ["java_binary", "java_import", "java_library", "java_runtime", "java_test", "java_toolchain"])
    _language("rules_python", "python", ["py_binary", "py_library", "py_runtime", "py_test"])
    _stand_in(name = "bazel_skylib", files = {"bzl_library.bzl": "def bzl_library(**kwargs):\n    pass\n"})
    _stand_in(name = "remote_coverage_tools", files = {"BUILD": "".join([
        'filegroup(name = "{}", visibility = ["//visibility:public"])\n'.format(name)
        for name in ["coverage_report_generator", "lcov_merger"]
    ])})
