"""Unchanged PyTorch programs on opdock's kernels."""

import copy
import os
import re
import subprocess
import sys
import threading
import warnings

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing import assert_close

import opdock
from opdock.torch import substitute

pytestmark = pytest.mark.filterwarnings("error::opdock.Warning")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.rms = nn.Embedding(50, 32), nn.LayerNorm(32), nn.RMSNorm(32)
        self.qkv, self.up = nn.Linear(32, 96), nn.Linear(32, 64, bias=False)
        self.head = nn.Linear(64, 50)

    def forward(self, tokens):
        x = self.embed(tokens)
        heads = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + attended.transpose(1, 2).reshape(x.shape)
        hidden = self.up(self.rms(x))
        return torch.softmax(self.head(functional.gelu(hidden) * functional.silu(hidden)), -1)


@pytest.fixture
def model():
    return Block()


@pytest.fixture
def tokens():
    return torch.randint(50, (3, 20))


def reasons(report, op):
    return " ".join(row.reason for row in report.rows if row.op == op)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_transformers_ops_are_all_served(model, tokens, served, mode):
    expected = model(tokens)
    with substitute(policy="always") as substitution, mode():
        result = model(tokens)
    assert_close(result, expected)
    names = "embedding layer_norm rms_norm linear scaled_dot_product_attention add.Tensor gelu silu"
    names += " mul.Tensor _softmax"
    assert set(served(substitution.report())) == {f"aten::{name}" for name in names.split()}


def test_nothing_is_substituted_before_or_after(drop_in, runs):
    drop_in("right")
    x = torch.randn(4, 9)
    x.softmax(-1)
    assert runs() == 0
    substitution = substitute(policy="always")
    x.softmax(-1)
    substitution.undo()
    substitution.undo()
    x.softmax(-1)
    assert runs() == 1


def test_a_strangers_kernel_serves_an_unchanged_model(drop_in, model, tokens, served):
    drop_in("right")
    expected = model(tokens)
    with substitute(policy="always") as substitution:
        for _ in range(3):
            assert_close(model(tokens), expected)
    report = substitution.report()
    assert served(report, "strangers") == {"aten::_softmax": 3, "aten::silu": 3}
    assert re.search(r"aten::_softmax +3 +strangers +softmax \(cpu float32\)", report)
    assert "evidence, not proof" in report


@pytest.mark.parametrize("policy", ["faster", "always"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_kernel_that_is_two_percent_off_is_never_used(drop_in, runs, policy, dtype):
    drop_in("wrong")
    inputs = [torch.randn(rows, 7 * rows, dtype=dtype) for rows in (3, 3, 20, 70)]
    expected = [x.softmax(-1) for x in inputs]
    with pytest.warns(opdock.Warning) as caught, substitute(policy=policy) as substitution:
        results = [x.softmax(-1) for x in inputs]
    assert all(map(torch.equal, results, expected))
    assert (len(caught), runs()) == (1, 1)
    assert re.search("softmax .* from strangers differs .*opdock check", str(caught[0].message))
    assert "it differs" in reasons(substitution.report(), "aten::_softmax")


@pytest.mark.parametrize(
    "warm_up",
    [
        torch.zeros(8, 64),
        torch.zeros(8, 64) * torch.randn(64),
        torch.full((8, 64), float("nan")),
        torch.full((8, 64), -200.0) - torch.rand(8, 64),
    ],
)
def test_a_warm_up_that_can_show_nothing_does_not_count(drop_in, warm_up):
    drop_in("wrong")
    x = torch.randn(8, 64)
    expected = functional.silu(x)
    with substitute(policy="always"):
        for _ in range(3):
            functional.silu(warm_up)
        with pytest.warns(opdock.Warning, match="differs"):
            assert torch.equal(functional.silu(x), expected)


def test_a_bias_of_zeros_verifies_a_kernel_only_for_such_a_bias(drop_in, served):
    drop_in("wrong")
    norm, x = nn.LayerNorm(16, 2**-10, dtype=torch.float64), torch.randn(4, 16).double()
    with torch.no_grad(), substitute(policy="always") as substitution:
        before = norm(x)
        norm(x)
        norm.bias.fill_(3)
        with pytest.warns(opdock.Warning, match="differs"):
            assert_close(norm(x), before + 3)
    assert served(substitution.report(), "strangers") == {"aten::layer_norm": 2}


def test_extreme_values_and_cancelling_sums_ban_no_kernel(served):
    x, weight = torch.randn(8, 64), torch.randn(64, 64)
    with torch.no_grad(), substitute(policy="always") as substitution:
        functional.layer_norm(x * 1e30, [64])
        functional.gelu(x.abs().neg() - 5)
        torch.cat([x, x], 1) @ torch.cat([weight, -weight])
        x * 0.5
        assert_close(x * 1e31, (x.double() * 1e31).float())
        assert torch.equal(x * 0.25, x / 4)
        functional.layer_norm(x, [64])
    assert served(substitution.report())["aten::layer_norm"] == 1


def test_the_policy_faster_leaves_a_slow_kernel_and_always_takes_it(drop_in, served):
    drop_in("slow")
    x = torch.randn(4, 9)
    for policy, expected in [("faster", {}), ("always", {"aten::_softmax": 2})]:
        with substitute(policy=policy) as substitution:
            x.softmax(-1), x.softmax(-1)
        assert served(substitution.report()) == expected


def test_a_growing_length_is_verified_only_a_few_times():
    with torch.no_grad(), substitute("_softmax", "always") as substitution:
        for length in range(33, 129):
            torch.randn(2, length).softmax(-1)
    assert re.search(r"took .* in 4 calls", substitution.report())


def test_a_reload_verifies_anew(drop_in):
    x = torch.randn(4, 9)
    expected = x.softmax(-1)
    with substitute(policy="always"):
        x.softmax(-1)
        drop_in("right")
        assert_close(x.softmax(-1), expected)
        drop_in("wrong")
        with pytest.warns(opdock.Warning, match="differs"):
            assert torch.equal(x.softmax(-1), expected)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_strangers_mapping_serves_a_convolution_with_the_engines_strides(drop_in, served, layout):
    convolution = nn.Conv2d(5, 6, 1, bias=False)
    images = [torch.randn(2, 5, size, 7).to(memory_format=layout) for size in (9, 11)]
    expected = [convolution(image) for image in images]
    with substitute(policy="always") as substitution:
        drop_in("right")
        for image, result in zip(images, expected, strict=True):
            assert_close(convolution(image), result, check_stride=True)
        nn.Conv2d(5, 6, 3, bias=False)(images[0])
        nn.Conv2d(5, 6, 1)(images[0])
    assert served(substitution.report(), "strangers") == {"aten::convolution": 2}
    assert "only a plain convolution" in reasons(substitution.report(), "aten::convolution")


def test_ops_that_write_in_place_or_draw_random_numbers_run_once(drop_in, runs):
    def program():
        torch.manual_seed(1)
        x = torch.rand(1, 2, 8, 16)
        dropped = functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        return functional.silu(x.clone(), inplace=True), torch.bernoulli(x), dropped, torch.rand(3)

    drop_in("right")
    expected = program()
    with substitute(["silu_", "bernoulli", "attention"], "always") as substitution:
        assert all(map(torch.equal, program(), expected))
    assert runs() == 0
    assert reasons(substitution.report(), "aten::silu_") == "it writes in place"
    for op in ("bernoulli", "scaled_dot_product_attention"):
        assert reasons(substitution.report(), f"aten::{op}") == "it draws random numbers"


def test_a_small_model_trains_to_the_same_losses(model, tokens, served):
    def train(model):
        optimiser, losses = torch.optim.SGD(model.parameters(), 0.5), []
        for _ in range(20):
            optimiser.zero_grad()
            loss = functional.nll_loss(model(tokens).log().flatten(0, 1), tokens.flatten())
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    expected = train(copy.deepcopy(model))
    with substitute(policy="always") as substitution:
        assert train(model) == pytest.approx(expected, rel=1e-3)
    assert expected[-1] < expected[0] / 2
    calls = served(substitution.report())
    assert min(calls["aten::mm"], calls["aten::addmm"], calls["aten::gelu_backward"]) >= 20


def test_autocast_forward_mode_and_vmap_stay_right(model, tokens):
    def with_tangent(x):
        with torch.no_grad(), forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(model.norm(forward_ad.make_dual(x, x.flip(1)))))

    def cast_down():
        with torch.no_grad(), torch.autocast("cpu"):
            return model(tokens)

    x = torch.randn(4, 32)
    programs = [cast_down, lambda: with_tangent(x), lambda: torch.vmap(model.rms)(x)]
    expected = [program() for program in programs]
    with substitute(policy="always"):
        with torch.no_grad():
            model(tokens), model.norm(x)
        for program, result in zip(programs, expected, strict=True):
            assert_close(program(), result, rtol=0.05, atol=1e-3)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_compiling_stays_right(model, tokens, mode):
    expected = model(tokens)
    torch.compiler.reset()
    with substitute(policy="always"), mode():
        compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
        assert_close(compiled(tokens), expected)
        assert_close(compiled(tokens[:2, :9]), expected[:2, :9])


def test_an_export_keeps_pytorchs_ops(model, tokens):
    def exported():
        program = torch.export.export(model, (tokens,))
        return [str(p.graph) for p in (program, program.run_decompositions())]

    expected = exported()
    with substitute(policy="always"):
        assert exported() == expected


def test_threads_call_while_substitutions_come_and_go(model, tokens):
    expected, results, is_done = model(tokens), [], threading.Event()

    def call():
        with torch.no_grad():
            while not is_done.is_set():
                results.append(torch.allclose(model(tokens), expected, atol=1e-6))

    threads = [threading.Thread(target=call) for _ in range(3)]
    for thread in threads:
        thread.start()
    for _ in range(10):
        with substitute(policy="always", constants=model), torch.no_grad():
            model(tokens)
    is_done.set()
    for thread in threads:
        thread.join()
    assert len(results) > 3
    assert all(results)


def test_only_declared_constants_are_packed_and_only_until_they_change():
    layer, x = nn.Linear(64, 64), torch.randn(40, 64)

    def packs_once(**options):
        with torch.no_grad(), substitute(policy="always", **options), opdock.profile() as profile:
            before = layer(x)
            layer.weight.mul_(2), layer.bias.mul_(2)
            assert_close(layer(x), 2 * before)
        return "packed once" in str(profile.table())

    assert not packs_once()
    assert packs_once(constants=layer)


def test_the_engines_errors_come_through():
    weight = torch.randn(5, 4)
    with substitute(policy="always"):
        functional.embedding(torch.tensor([1, 2]), weight)
        with pytest.raises(IndexError, match="index out of range in self"):
            functional.embedding(torch.tensor([1, 5]), weight)
        with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
            weight @ weight


def test_the_report_names_the_slowest_op_without_a_kernel():
    x = torch.randn(300, 300)
    with substitute() as substitution:
        torch.linalg.eigvalsh(x @ x.T), x.tanh()
    report = substitution.report()
    seconds = {op.op: op.seconds for op in report.unmapped}
    assert list(seconds.values()) == sorted(seconds.values(), reverse=True)
    assert seconds["aten::_linalg_eigh"] > 1e-4
    assert re.search(rf"No kernel yet.*\n{report.unmapped[0].op} +1 +[\d.]+ m?s", report)


def test_ops_narrows_it_and_an_inner_substitution_takes_over(served):
    x = torch.randn(4, 9)
    with substitute([torch.ops.aten.gelu, "softmax"], "always") as outer:
        with substitute("aten::silu", "always") as inner:
            functional.gelu(x), functional.silu(x)
        functional.gelu(x), functional.silu(x), x.softmax(0)
    assert served(inner.report()) == {"aten::silu": 1}
    assert served(outer.report()) == {"aten::gelu": 1, "aten::_softmax": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": "fast"}, 'must be "faster" or "always"'),
        ({"ops": ["sofmax"]}, "did you mean softmax"),
        ({"ops": [3]}, "must hold names"),
        ({"constants": "model"}, "must be a module or tensors"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(opdock.Error, match=message):
        substitute(**arguments)


def test_a_pytorch_that_lacks_a_private_name_runs_alone(run_without):
    script = """
        import warnings, torch, opdock.torch
        with warnings.catch_warnings(record=True) as caught, opdock.torch.substitute() as s:
            print(torch.ones(2).softmax(0).tolist(), s.report().rows)
        print(caught[0].message)
    """
    result, warning = run_without(["_dispatch_has_kernel_for_dispatch_key"], script)
    assert result == "[0.5, 0.5] []"
    assert warning.startswith("nothing is substituted")


def run_module(*arguments, **variables):
    command = [sys.executable, "-m", "opdock.torch", *map(str, arguments)]
    env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)


def test_an_unchanged_script_runs_and_a_second_start_makes_the_same_choices(root, tmp_path):
    script = root / "samples/unchanged_model/encoder.py"
    first, second = (run_module(script, XDG_CACHE_HOME=tmp_path) for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr
    assert first.stdout.startswith("mean magnitude 0.5")
    assert "Verifying and timing took" in first.stderr
    assert "No kernel had to be verified" in second.stderr
    choices = [
        re.findall(r"^(aten::\S+).*(cpu \w+|not faster)", r.stderr, re.M) for r in (first, second)
    ]
    assert choices[0] == choices[1]
    # The rows are sorted by time on the clock, and a busy machine can hold up any op.
    assert re.search(r"No kernel yet.*\n(.+\n)*aten::convolution +10 ", first.stderr)


def test_a_script_gets_its_arguments_and_keeps_its_status_and_a_stored_ban_warns(
    strangers, tmp_path
):
    (tmp_path / "neighbour.py").write_text("import torch\nx = torch.randn(3, 9)")
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, neighbour\n"
        "print(__name__, sys.argv[1:], round(neighbour.x.softmax(-1).sum().item(), 3))\n"
        "sys.exit(3)"
    )
    variables = {"XDG_CACHE_HOME": tmp_path, "OPDOCK_PLUGIN_PATH": strangers("wrong").parent}
    for has_damage in (False, True):
        result = run_module("--policy", "always", script, "--policy", "x", **variables)
        assert (result.returncode, result.stdout) == (3, "__main__ ['--policy', 'x'] 3.0\n")
        assert result.stderr.count("differs from aten::_softmax") == 1
        assert ("No kernel had to be verified" in result.stderr) == has_damage
        for stored in tmp_path.glob("opdock/*.decisions"):
            stored.write_bytes(b'\xff{"cut' + stored.read_bytes() + stored.read_bytes()[:90])


def test_a_forked_child_goes_on_with_the_substitution(model, tokens):
    expected = model(tokens)
    with substitute(policy="always"), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the process has threads
        model(tokens)
        if (child := os.fork()) == 0:
            os._exit(int(not torch.allclose(model(tokens[:1]), expected[:1], atol=1e-6)))
    assert os.waitpid(child, 0)[1] == 0
