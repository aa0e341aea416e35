"""Whatever is past a limit is refused by name, under caps on memory and processor time."""

import json
import re
import resource
import subprocess
import sys

import pytest

MIB = 2**20

# Calls, and what their errors must say. `one` is a scalar, and wide(shape) is it in any shape.
CALLS = {
    "ops.relu(np.ones((1,) * 33))": "limit (is|of) 32",
    "ops.reshape(one, [1] * 33)": "limit is 32",
    "ops.tile(one, [1] * 10**6)": "limit is 32",
    "opdock.infer(ops.relu, opdock.Meta((1,) * 33, 'float32'))": "limit (is|of) 32",
    "opdock.einsum('...,abcdefghijklmnopq', wide((1,) * 16), wide((1,) * 17))": "limit (is|of) 32",
    "ops.concat([wide(1)] * 4097)": "limit is 4096",
    "ops.concat([wide(1)] * 10**6)": "limit is 4096",
    "ops.split_with_num(wide(2**30), 2**30, 0)": "limits are 0 and 4096",
    "ops.split(wide(10**6), [1] * 10**6, 0)": "limits are 0 and 4096",
    "ops.reshape(one, wide(2**40))": "limit is 4096",
    "opdock.einsum('i' + ' ' * 2**16, wide(2))": "limit is 65536",
    "opdock.einsum('i' * 2**24, wide(2))": "limit is 65536",
    "ops.full([2**32, 2**32], 1.0)": "overflows 64 bits",
    "ops.full([2**31, 2**31], 1.0)": "overflows 64 bits",
    "ops.tile(wide(2**40), [2**40])": "overflows 64 bits",
    "ops.add(wide((2**40, 1)), wide(2**40))": "overflows 64 bits",
    "opdock.einsum('i,j', wide(2**40), wide(2**40))": "overflows 64 bits",
    "ops.full([2**40], 1.0)": "out of memory",
    "ops.relu(wide(2**36))": "out of memory",
}

CALLER = """
import json, sys
import numpy as np
import opdock
from opdock import ops

one = np.ones((), np.int64)
wide = lambda shape: np.broadcast_to(one, shape)

def outcome(call):
    try:
        eval(call)
        return "accepted"
    except opdock.Error as error:
        return str(error)

print(json.dumps({call: outcome(call) for call in json.load(sys.stdin)}))
"""

LONG_TEXTS = """
#include <opdock/abi.h>
#include <string.h>

static char text[OPDOCK_MAX_TEXT_SIZE + 2];

OpdockError* opdock_plugin_init(const OpdockHost* host, OpdockRegistrar* registrar) {
  const OpdockPluginDef def = {sizeof def, 1, "wordy", "1"};
  memset(text, 'a', sizeof text - 1);
  host->declare_plugin(registrar, &def);
  const int32_t op = host->define_op(registrar, IS_SCHEMA ? text : "f(Tensor x) -> Tensor");
  host->set_property(registrar, op, "rule", text);
  return NULL;
}
"""


def cap():
    """Processor time, unlike the clock's, does not depend on what else the machine does."""
    resource.setrlimit(resource.RLIMIT_DATA, (512 * MIB, 512 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.fixture(scope="module")
def outcomes():
    command = [sys.executable, "-c", CALLER]
    calls = json.dumps(list(CALLS))
    return json.loads(subprocess.check_output(command, input=calls, text=True, preexec_fn=cap))


@pytest.mark.parametrize("call", CALLS)
def test_a_call_past_a_limit_gets_a_short_error_that_names_it(outcomes, call):
    assert re.search(CALLS[call], outcomes[call])
    assert len(outcomes[call]) < 500


@pytest.mark.parametrize("is_schema", [1, 0], ids=["schema", "rule"])
def test_a_plugin_with_a_text_past_the_limit_is_refused(cli, build_plugin, is_schema):
    plugin = build_plugin(LONG_TEXTS, f"-DIS_SCHEMA={is_schema}", suffix=".c")
    result = cli("list", "--isolated", "-p", plugin, status=1, preexec_fn=cap)
    assert "limit of 64 KiB" in result.stderr


@pytest.fixture
def huge_file(tmp_path):
    file = tmp_path / "opdock/config.ini"
    file.parent.mkdir()
    with file.open("wb") as stream:
        stream.truncate(4096 * MIB)
    return file


def test_a_huge_yaml_file_is_refused_unread(cli, huge_file, tmp_path):
    result = cli("gen", huge_file, "--name=a", "-o", tmp_path / "out", status=1, preexec_fn=cap)
    assert "limit of 16 MiB" in result.stderr


def test_a_huge_configuration_file_is_refused_unread(cli, huge_file, tmp_path):
    result = cli("list", env={"XDG_CONFIG_HOME": tmp_path}, status=1, preexec_fn=cap)
    assert "limit of 16 MiB" in result.stderr


def test_yaml_aliases_that_would_expand_past_all_memory_are_not_expanded(cli, tmp_path):
    levels = [f"  k{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(20)]
    source = tmp_path / "ops.yaml"
    source.write_text(f"- op: f\n  k0: &a0 [x]\n{''.join(levels)}  args: *a20\n  output: Tensor\n")
    result = cli("gen", source, "-o", tmp_path / "out", status=1, preexec_fn=cap)
    assert "ops.yaml" in result.stderr
