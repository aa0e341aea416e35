"""Public models, and a call of each in PyTorch, ONNX Runtime and OpenVINO."""

import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DINO = "facebook/dinov2-small"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    shape: tuple[int, ...]  # of the tokens, or of the image
    folder: Path  # for the exported models
    threads: int
    dtype: str = "float32"
    cached: int | None = None  # for a language model, how many tokens it has read before

    @property
    def onnx_file(self):
        return self.folder / f"{self.model.replace('/', '--')}.onnx"

    def inputs(self):
        random = np.random.default_rng(0)
        if len(self.shape) == 4:
            return {"pixel_values": random.standard_normal(self.shape, np.float32)}
        tokens = random.integers(1000, 2000, self.shape)
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}


@cache
def load(name, dtype, is_language_model=False):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore", FutureWarning)
    kind = transformers.AutoModelForCausalLM if is_language_model else transformers.AutoModel
    return kind.from_pretrained(name, dtype=getattr(torch, dtype)).eval()


def model_of(case):
    return load(case.model, case.dtype, case.cached is not None)


def export(case):
    """As users do it: with torch.onnx.export, and for tokens with any batch and length."""
    import torch

    class LastHiddenState(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model_of(case)

        def forward(self, *inputs):
            return self.model(*inputs).last_hidden_state

    inputs = case.inputs()
    has_tokens = "input_ids" in inputs
    examples = [torch.tensor(np.concatenate([x, x]) if has_tokens else x) for x in inputs.values()]
    torch.onnx.export(
        LastHiddenState().eval(),
        tuple(examples),
        case.onnx_file,
        input_names=list(inputs),
        dynamic_shapes=(({0: "batch", 1: "length"},) * 2,) if has_tokens else None,
        verbose=False,
    )


def in_pytorch(case):
    import torch
    from transformers import DynamicCache

    model = model_of(case)
    inputs = {name: torch.tensor(value) for name, value in case.inputs().items()}
    if case.cached is None:
        return torch.no_grad()(lambda: model(**inputs).last_hidden_state)

    past = DynamicCache()
    if case.cached:
        earlier = torch.tensor(np.random.default_rng(1).integers(1000, 2000, (1, case.cached)))
        with torch.no_grad():
            model(earlier, past_key_values=past, logits_to_keep=1)
    kept = [(layer.keys, layer.values) for layer in past.layers]

    @torch.no_grad()
    def step():
        for layer, arrays in zip(past.layers, kept, strict=False):
            layer.keys, layer.values = arrays
        cache = past if case.cached else None
        return model(inputs["input_ids"], past_key_values=cache, logits_to_keep=1).logits

    return step


_substitutions = []


def in_pytorch_with_opdock(case, has_constants=False):
    import opdock.torch

    while _substitutions:
        _substitutions.pop().undo()
    call = in_pytorch(case)
    constants = model_of(case) if has_constants else ()
    _substitutions.append(opdock.torch.substitute(constants=constants))
    return call


def in_pytorch_with_constants(case):
    return in_pytorch_with_opdock(case, has_constants=True)


def in_onnxruntime(case, substitute=lambda options: options):
    if case.cached is not None:
        return None
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    session = onnxruntime.InferenceSession(case.onnx_file, substitute(options))
    inputs = case.inputs()
    return lambda: session.run(None, inputs)[0]


def in_onnxruntime_with_opdock(case):
    import opdock.onnx

    return in_onnxruntime(case, opdock.onnx.substitute)


def in_openvino(case):
    """Compiled for the case's shapes, and held to float32."""
    if case.cached is not None:
        return None
    sys.modules["openvino_telemetry"] = None  # so that it sends no statistics
    import openvino

    core, inputs = openvino.Core(), case.inputs()
    model = core.read_model(case.onnx_file)
    model.reshape({name: value.shape for name, value in inputs.items()})
    config = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": case.threads,
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]
