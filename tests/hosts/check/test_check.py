"""`opdock check` on plugins with known faults, and on correct ones."""

import json
import re
import shlex
import shutil
import signal
import subprocess

import numpy as np
import pytest

import opdock


@pytest.fixture(scope="session")
def faulty(stage):
    return stage.parent / "tests/hosts/check/faulty.so"


@pytest.fixture(scope="session")
def check(cli):
    def run(*arguments, status=0, **keywords):
        return json.loads(cli("check", "--json", *arguments, status=status, **keywords).stdout)

    return run


@pytest.fixture(scope="module")
def declared(cli, faulty):
    """The fault of each op, which is its doc."""
    ops = json.loads(cli("list", "--json", "--isolated", "-p", faulty).stdout)
    return {op["name"]: op["doc"] for op in ops if op["doc"] and not op["name"].endswith("_")}


@pytest.fixture(scope="module")
def findings(check, faulty, declared):
    quick = [name for name, fault in declared.items() if fault != "hang"]
    found = check(faulty, *quick, status=1)["findings"]
    return found + check(faulty, "hangs_if_odd", "--timeout", 1, status=1)["findings"]


def finding_of(findings, op):
    (finding,) = (each for each in findings if each["op"] == f"faulty.{op}")
    return finding


def test_each_fault_is_found_and_named_and_none_of_its_symptoms(findings, declared):
    assert sorted((each["op"], each["fault"]) for each in findings) == sorted(declared.items())


def test_the_faulty_ops_cover_every_fault_in_the_manual(root, declared):
    table = (root / "docs/reference/checks.md").read_text().split("| Stage |")[1].split("\n\n")[0]
    cells = [row.split("|")[2] for row in table.splitlines()[2:]]
    assert {name.strip(" `") for cell in cells for name in cell.split(",")} == {*declared.values()}


@pytest.mark.parametrize(
    ("op", "shape", "expected", "actual"),
    [
        ("reads_one_past", "[1]", "elements 0 to 0", "a read of element 1"),
        ("writes_one_before", "[1]", "elements 0 to 0", "a write to element -1"),
        ("writes_past_if_large", "[16385]", "elements 0 to 16384", "a write to element 16385"),
        ("reads_if_empty", "[1, 0]", "no access", "a read of element 0"),
        ("skips_the_last", "[1]", "out[0] is written", "out[0] holds what was there before"),
        ("aborts_at_seventeen", "[17]", "", ""),
    ],
)
def test_a_finding_has_the_smallest_input(findings, op, shape, expected, actual):
    finding = finding_of(findings, op)
    assert finding["input"].startswith(f"x=float32{shape}")
    assert (finding["expected"], finding["actual"]) == (expected, actual)


def test_a_wrong_gradient_names_its_input_and_both_values(findings):
    finding = finding_of(findings, "one_percent_off")
    assert finding["message"] == "faulty.one_percent_off_grad gives a wrong gradient for w"
    expected, actual = (
        float(finding[key].split(" = ")[1].split(",")[0]) for key in ("expected", "actual")
    )
    assert actual / expected == pytest.approx(1.01, abs=1e-3)


@pytest.mark.parametrize(
    "op",
    [
        "fails_in_one_mode",
        "keeps_its_first_size",
        "forgets_an_attribute",
        "races_on_each_item",
        "stumbles_on_a_mask",
        "loses_a_tail_past_1024",
    ],
)
def test_a_findings_command_repeats_it(check, findings, op):
    finding = finding_of(findings, op)
    program, verb, *arguments = shlex.split(finding["command"])
    assert (program, verb) == ("opdock", "check")
    assert "--case" in arguments
    (again,) = check(*arguments, status=1)["findings"]
    assert (again["op"], again["fault"]) == (finding["op"], finding["fault"])


def test_a_command_survives_any_path(cli, faulty, tmp_path):
    path = shutil.copy(faulty, tmp_path / "it's a $plugin.so")
    printed = cli("check", path, "exits", status=1).stdout
    (command,) = (line for line in printed.splitlines() if line.startswith("  repeat"))
    assert shlex.split(command)[1:5] == ["opdock", "check", str(path), "faulty.exits"]


def test_an_op_that_accepts_no_input_is_not_passed(check, faulty):
    report = check(faulty, "accepts_nothing", status=3)
    (op,) = report["ops"]
    assert (report["status"], op["status"]) == ("not checked", "not checked")
    assert "faulty.accepts_nothing: never" in op["not_checked"][0]
    assert "declare an `example`" in op["not_checked"][0]


def test_the_users_files_are_the_input(check, faulty, tmp_path):
    np.save(tmp_path / "good.npy", np.array([1, 2, 3], "f"))
    np.save(tmp_path / "bad.npy", np.array([1, 0, 3], "f"))
    assert check(faulty, "skips_zeros", "x=good.npy", cwd=tmp_path)["ops"][0]["cases"] == 1
    (finding,) = check(faulty, "skips_zeros", "x=bad.npy", cwd=tmp_path, status=1)["findings"]
    assert finding["input"] == "x=float32[2] {1, 0}"


@pytest.mark.parametrize(
    ("op", "case"),
    [
        ("drops_nan", "x=float32[1, 2] {NAN, 1}"),
        ("keeps_the_max", "x=float32[1, 2] {100, 100}"),
        ("stumbles_on_a_mask", "x=float32[1, 2] {-INFINITY, 1}"),
        ("never_overflows", "x=float32[1, 2] {1, 100}"),
        ("poses_as_gelu", "x=float32[1, 2] {2, -1e30}"),
        ("overflows_on_the_way", "x=float32[1] {100}"),
        ("goes_through_double", "x=int64[1] {9007199254740993}"),
    ],
)
def test_a_failing_input_fails_when_it_is_given(check, faulty, op, case):
    (finding,) = check(faulty, op, "--case", case, status=1)["findings"]
    assert finding["fault"] == "disagreement"


def test_extreme_values_can_be_left_out(check, faulty, findings):
    assert "declare their `range`" in finding_of(findings, "drops_nan")["message"]
    assert check(faulty, "drops_nan", "--skip", "extremes")["status"] == "passed"


CRASHES = """#include <opdock/plugin.h>
[[gnu::noinline]] float read_at(const float* x, int64_t i) { return x[i]; }
void f(opdock::Context&, opdock::In<float> x, opdock::Out<float> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = read_at(x.data(), i + 1);
}
OPDOCK_PLUGIN(demo, "1.0.0", p) { p.op("f(Tensor x) -> Tensor(out)").rule("n -> n").kernel(f); }
"""


def test_a_crash_has_a_backtrace_with_files_and_lines(check, root, tmp_path):
    (tmp_path / "demo.cc").write_text(CRASHES)
    flags = ["-std=c++17", "-g", "-shared", "-fPIC", f"-I{root}/sdk/include"]
    subprocess.run(["c++", *flags, "demo.cc", "-o", "demo.so"], cwd=tmp_path, check=True)
    (finding,) = check(tmp_path / "demo.so", status=1)["findings"]
    inner, outer, *_ = finding["backtrace"].splitlines()
    assert re.match(r"read_at at .*demo\.cc:2\b", inner)
    assert re.match(r"f at .*demo\.cc:4\b", outer)


def test_without_a_fork_a_crash_is_the_programs_own(check, cli, faulty):
    arguments = [faulty, "aborts_at_seventeen", "--no-fork", "--case"]
    cli("check", *arguments, "x=float32[17]", status=-signal.SIGABRT)
    assert check(*arguments, "x=float32[16]")["status"] == "passed"
    (finding,) = check(faulty, "skips_the_last", "--no-fork", status=1)["findings"]
    assert finding["fault"] == "unwritten-output"


def test_a_stage_can_be_skipped(check, cli, faulty):
    assert "can't skip memory" in cli("check", faulty, "--skip", "memory", status=2).stderr
    assert check(faulty, "one_percent_off", "--skip", "gradient")["status"] == "passed"


def test_an_op_can_declare_the_stages_that_do_not_apply_to_it(check, faulty):
    op, _ = check(faulty, "estimates")["ops"]
    assert op["not_checked"] == ["gradient, sharding, by its `skip_check`"]


def test_a_devices_kernel_is_held_to_the_cpus(check, faulty, findings):
    assert check(faulty, "device_is_right")["ops"][0]["kernels"] == 2
    finding = finding_of(findings, "device_is_inexact")
    assert finding["kernel"] == "device12 float32"
    assert finding["message"] == "it disagrees with the kernel for cpu float32"


def test_a_stray_access_by_an_index_says_what_to_declare(findings):
    assert "if index holds indices" in finding_of(findings, "trusts_its_indices")["message"]


@pytest.mark.parametrize(
    ("op", "kind", "part"),
    [
        ("throws_if_long", "exception", "faulty.throws_if_long: vector"),
        ("differentiates_only_matrices", "refused-gradient", "x must be a matrix (for x=float32["),
    ],
)
def test_a_doubtful_refusal_is_a_warning(check, faulty, op, kind, part):
    (warning,) = (each for each in check(faulty, op)["warnings"] if each["warning"] == kind)
    assert part in warning["message"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["faulty.exit"], "has no op or kernel for faulty.exit; did you mean faulty.exits"),
        (["--case", "x=float32[2]"], "arguments and --case are for one op"),
        (["exits", "--case", "y=float32[2]"], "faulty.exits: --case: y is not an argument"),
        (["exits", "--case", "x=float32[2] {1}"], "x: float32[2] holds 2 numbers, not 1"),
        (["exits", "--case", "x=float32[2] lod {0, 3}"], "[0, 3] must rise from 0 to 2"),
        (["skips_the_unknown"], "faulty.skips_the_unknown: skip_check: can't skip gradients"),
    ],
)
def test_wrong_arguments_get_their_cause(cli, faulty, arguments, message):
    assert message in cli("check", faulty, *arguments, status=1).stderr


HAZARDOUS = """
#include <stddef.h>
int __cxa_thread_atexit_impl(void (*)(void*), void*, void*);
int newest(void);
__attribute__((visibility("default"))) int helper(void) {
  return newest() + __cxa_thread_atexit_impl(NULL, NULL, NULL);
}
"""


def test_hazards_in_the_binary_are_warnings(check, root, tmp_path):
    (tmp_path / "libc.map").write_text("GLIBC_2.99 { global: newest; };")
    (tmp_path / "hazards.c").write_text(HAZARDOUS)
    (tmp_path / "libc.c").write_text("int newest(void) { return 0; }")
    library = ["-Wl,--version-script=libc.map", "libc.c", "-o", "libnewest.so"]
    plugin = [root / "samples/plain_c/leaky_relu.c", "hazards.c", "-o", "hazards.so"]
    linking = [f"-I{root}/sdk/include", "-L.", "-lnewest", f"-Wl,-rpath,{tmp_path}"]
    for arguments in (library, plugin + linking):
        subprocess.run(["cc", "-shared", "-fPIC", *arguments], cwd=tmp_path, check=True)

    report = check(tmp_path / "hazards.so")
    warnings = {each["warning"]: each["message"] for each in report["warnings"]}
    assert list(warnings) == ["exported-symbols", "thread-local-destructor", "new-glibc"]
    assert warnings["exported-symbols"].startswith("it exports helper besides its entry")
    assert warnings["new-glibc"].startswith("it needs glibc 2.99 for newest")


def test_the_python_function_raises_with_the_findings(faulty):
    with pytest.raises(AssertionError, match=r"faulty\.skips_the_last: unwritten-output") as caught:
        opdock.check(faulty, "skips_the_last", "skips_zeros", seed=3)
    assert isinstance(caught.value, opdock.Error)
    assert [each.fault for each in caught.value.report.findings] == ["unwritten-output"] * 2
    with pytest.raises(opdock.CheckError, match=r"not checked: faulty\.accepts_nothing"):
        opdock.check(faulty, "accepts_nothing")
    with pytest.raises(opdock.Error, match=r"absent\.so"):
        opdock.check(faulty.with_name("absent.so"))


def test_the_python_function_returns_the_report_of_a_pass(faulty):
    report = opdock.check(faulty, "aborts_at_seventeen", cases="x=float32[16]")
    assert report.statuses == {"faulty.aborts_at_seventeen": "passed"}


def test_correct_ops_raise_no_alarm(check, tricky):
    report = check(tricky)
    gaps = {op["name"]: op["not_checked"] for op in report["ops"] if op["not_checked"]}
    assert gaps == {"tricky.dropout": ["its gradient, as it is effectful"]}
