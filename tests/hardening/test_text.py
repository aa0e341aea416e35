"""A plugin's text stays text in a trace. The tests of `list` and `gen` cover their own output."""

import json

import numpy as np

import opdock

PLUGIN = r"""
#include <opdock/plugin.h>

void zero(opdock::Context&, opdock::In<float>, opdock::Out<float> out) { *out.data() = 0; }

OPDOCK_PLUGIN(odd, "1", p) {
  p.op("zero(Tensor x) -> Tensor(out)")
      .rule("->")
      .kernel(zero, opdock::KernelOptions().label("\"}], \\ \n\x1b 日本 {} \xff"));
}
"""


def test_a_trace_keeps_any_label_and_replaces_what_is_not_utf_8(build_plugin, tmp_path):
    runtime = opdock.Runtime([build_plugin(PLUGIN, "-O0").parent], isolated=True)
    with runtime.profile() as profile:
        runtime.ops.odd.zero(np.ones((), np.float32))
    profile.save_trace(tmp_path / "trace.json")
    (event,) = json.loads((tmp_path / "trace.json").read_text("utf-8"))["traceEvents"]
    assert event["args"]["detail"] == 'cpu float32 "}], \\ \n\x1b 日本 {} \ufffd'
