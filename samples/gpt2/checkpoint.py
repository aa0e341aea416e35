"""Reads a GPT-2 checkpoint as the transformers library saves it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

from opdock import ops

# An array of any library that opdock's ops take.
Array = Any

DISTILGPT2 = "distilbert/distilgpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]

# From the names in config.json to those of fused_linear.
ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu": "gelu", "relu": "relu", "silu": "silu"}
# Settings that would change the model, with the only values that this one has.
FIXED_SETTINGS = {
    "model_type": "gpt2",
    "add_cross_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


@dataclass(frozen=True)
class Config:
    layers: int
    heads: int
    width: int
    positions: int
    epsilon: float
    activation: str
    end_token: int | None


def find(model: str | Path) -> Path:
    """The folder of a model: `model` itself, or the download of that Hugging Face name."""
    if Path(model).is_dir():
        return Path(model)
    return Path(snapshot_download(str(model), allow_patterns=FILES))


def read_config(folder: Path) -> Config:
    path = folder / "config.json"
    settings = json.loads(path.read_bytes())
    for name, value in FIXED_SETTINGS.items():
        if settings.get(name, value) != value:
            raise ValueError(f"{path}: {name} is {settings[name]!r}, but must be {value!r}")
    activation = settings["activation_function"]
    if activation not in ACTIVATIONS:
        known = ", ".join(ACTIVATIONS)
        raise ValueError(f"{path}: activation_function is {activation!r}; there are: {known}")
    return Config(
        layers=settings["n_layer"],
        heads=settings["n_head"],
        width=settings["n_embd"],
        positions=settings["n_positions"],
        epsilon=settings["layer_norm_epsilon"],
        activation=ACTIVATIONS[activation],
        end_token=settings.get("eos_token_id"),
    )


def read_weights(folder: Path) -> dict[str, Array]:
    """The weights in float32, by names such as "h.0.attn.q.weight".

    A checkpoint keeps the projections of queries, keys and values side by side in `c_attn`. They
    are cut apart here, because only then is a run of columns a set of whole heads.
    """
    stored = load_file(folder / "model.safetensors")
    weights = {}
    while stored:
        name, array = stored.popitem()
        name = name.removeprefix("transformer.")
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue  # Older checkpoints store the causal mask.
        array = ops.cast(array, "float32")
        if ".c_attn." in name:
            for part, columns in zip("qkv", ops.split_with_num(array, 3, axis=-1), strict=True):
                weights[name.replace("c_attn", part)] = columns
        else:
            weights[name] = array
    return weights
