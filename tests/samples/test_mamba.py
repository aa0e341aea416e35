"""samples/mamba under the transformers library's model, beside that library's own scan."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch.testing import assert_close
from transformers import MambaConfig, MambaForCausalLM
from transformers.models.mamba import modeling_mamba

import opdock
import opdock.onnx


@pytest.fixture(scope="module")
def plugin(stage):
    return stage.parent / "tests/samples/sample_mamba.so"


@pytest.fixture
def enable(root, plugin, monkeypatch):
    monkeypatch.syspath_prepend(root / "samples/mamba")
    monkeypatch.setattr(modeling_mamba, "mamba_selective_scan", modeling_mamba.mamba_selective_scan)
    opdock.load(plugin)
    return __import__("opdock_mamba").enable


@pytest.fixture
def model():
    torch.manual_seed(0)
    return MambaForCausalLM(MambaConfig(vocab_size=64, hidden_size=20, num_hidden_layers=2))


def test_outputs_losses_gradients_and_generated_text_are_the_same(enable, model):
    tokens = torch.randint(64, (2, 19))

    def results():
        output = model(tokens, labels=tokens)
        gradients = torch.autograd.grad(output.loss, list(model.parameters()))
        text = model.generate(tokens, max_new_tokens=4, do_sample=False)
        return output.logits, output.loss, gradients, text

    expected = results()
    enable()
    with opdock.profile() as profile:
        assert_close(results(), expected, rtol=1e-4, atol=1e-5)
    assert "mamba.scan_grad" in profile.table()


def test_the_model_exports_with_one_scan_a_layer_for_any_length(enable, model, tmp_path):
    class Hidden(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone = model.backbone

        def forward(self, tokens):
            return self.backbone(tokens, use_cache=False).last_hidden_state

    hidden, tokens = Hidden().eval(), torch.randint(64, (2, 33))
    expected = hidden(tokens).detach().numpy()
    enable()
    path, example = tmp_path / "mamba.onnx", tokens[:, :9].contiguous()
    program = torch.onnx.export(
        hidden, (example,), path, dynamic_shapes=({1: "length"},), verbose=False
    )
    assert [node.op_type for node in program.model.graph].count("mamba.scan") == 2
    session = onnxruntime.InferenceSession(path, opdock.onnx.register(onnxruntime.SessionOptions()))
    np.testing.assert_allclose(
        session.run(None, {"tokens": tokens.numpy()})[0], expected, 1e-4, 1e-5
    )


def test_the_scan_passes_its_check(plugin):
    assert opdock.check(plugin, "scan").statuses["mamba.scan"] == "passed"
