"""The pages of the C++ and C APIs: which headers each has, and in what order."""

from __future__ import annotations

from typing import NamedTuple

from dev.checkout import ROOT
from manual.headers import describe

# Every other header outside detail/ must be on a page.
_LEFT_OUT = {"api_support.h"}


class HeaderPage(NamedTuple):
    introduction: str
    language: str
    topics: dict[str, str]  # the headers of each, with spaces between

    def page(self) -> str:
        files = {
            file.relative_to(folder).as_posix(): file
            for folder in [ROOT / "sdk/include/opdock", *ROOT.glob("hosts/**/include/opdock")]
            for file in folder.rglob("*.h")
            if file.parent.name != "detail"
        }
        listed = [name for page in (PLUGIN_API, HOST_API, C_API) for name in page.headers()]
        if unlisted := files.keys() - {*listed, *_LEFT_OUT}:
            raise LookupError(f"put {', '.join(sorted(unlisted))} on a page, in {__file__}")
        rows = [
            f"| {topic} | {', '.join(map(_link, names.split()))} |"
            for topic, names in self.topics.items()
        ]
        parts = [self.introduction.strip(), "\n".join(["| Topic | Headers |", "|---|---|", *rows])]
        for name in self.headers():
            parts += [f"## `opdock/{name}`", describe(files[name], self.language)]
        return "\n\n".join(parts)

    def headers(self) -> list[str]:
        return " ".join(self.topics.values()).split()


def _link(name: str) -> str:
    return f"[`{name}`](#opdock{name.replace('/', '').replace('.', '')})"


PLUGIN_API = HeaderPage(
    """
# C++ API for plugins

These are the declarations that a plugin is written with. [Write an op](../guide/write-an-op.md)
shows them in use, and the [glossary](glossary.md) explains the terms.

The SDK is C++17 and has only headers. `<opdock/plugin.h>` includes all the headers of the first
three topics, except `kernel_set.h`. Names are in the namespace `opdock`, but those of `math.h` are
in `opdock::math` and those of `cuda.h` in `opdock::cuda`. What a header declares and this page
leaves out may change in any release.
""",
    "cpp",
    {
        "Defining ops": "plugin.h kernel_set.h",
        "Kernels and shape functions": "tensor_view.h context.h meta_tensor.h list.h",
        "Types and errors": "dtype.h float16.h value.h span.h error.h",
        "Formulas, vectors and random numbers": "elementwise.h math.h vectorized.h random.h",
        "GPU kernels": "cuda.h",
        "Mapping another system's ops": "mapping.h kernel_signature.h mapping_context.h",
        "New devices and communicators": "device.h communicator.h",
    },
)

HOST_API = HeaderPage(
    """
# C++ API for hosts

A host is a program that loads plugins and calls their ops. The [guide](../guide/host.md) shows how
to write one, and the [glossary](glossary.md) explains the terms. `TensorView`, `Value`, `DType`,
`Span` and `Error` are the same as [for plugins](plugin-api.md).

Names are in the namespace `opdock`, but those of `graph/` are in `opdock::graph`. A failure throws
`opdock::Error`. What a header declares and this page leaves out may change in any release.

`<opdock/ops.h>` has a function in `opdock::ops` for each [standard op](ops.md), such as
`Tensor add(const Tensor& x, const Tensor& y)`. In those functions, a `ScalarArg` parameter takes a
number or a CPU tensor with one element. An `IntArrayArg` takes `{2, 3}`, a `std::vector<int64_t>`,
one integer or a CPU tensor of integers.
""",
    "cpp",
    {
        "Loading plugins and calling ops": "host.h tensor.h op.h typed_op.h",
        "Gradients": "backward.h",
        "Several ranks": "collectives.h distributed.h",
        "An engine with ops of its own": "engine.h",
        "Graph adapters": "graph/node.h graph/attributes.h",
    },
)

C_API = HeaderPage(
    """
# C API

`abi.h` and its extensions are the contract between a host and a plugin. `c_api.h` declares the
functions of `libopdock.so`, for hosts. All these headers are C11. The C++ APIs
[for plugins](plugin-api.md) and [for hosts](host-api.md) are thin layers over them, and the
[glossary](glossary.md) explains the terms.
""",
    "c",
    {
        "The plugin ABI": "abi.h",
        "Extensions for kernels": "ext/packing.h ext/precision.h ext/collectives.h "
        "ext/unknown_values.h ext/wide_numbers.h",
        "Extensions for other plugins": "ext/devices.h ext/communicators.h ext/mappings.h",
        "Loading plugins and calling ops": "c_api.h c_api/runtime.h c_api/tensors.h c_api/calls.h",
        "Describing and observing ops": "c_api/op_info.h c_api/kernels.h c_api/observers.h "
        "c_api/names.h c_api/symbol_table.h",
        "Another system's ops": "c_api/mapping.h",
        "Several ranks": "c_api/collectives.h c_api/sharding.h c_api/distributed.h",
        "ONNX Runtime and libtorch": "onnxruntime.h torch.h",
    },
)
