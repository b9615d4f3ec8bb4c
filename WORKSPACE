workspace(name = "pinion")

load("//tools/bazel:cuda_toolkit.bzl", "cuda_toolkit")
load("//tools/bazel:stand_ins.bzl", "stand_in_repositories")

stand_in_repositories()

cuda_toolkit(name = "cuda_toolkit")
