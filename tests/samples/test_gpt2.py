"""samples/gpt2 against the transformers library."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

SAMPLE = Path(__file__).resolve().parents[2] / "samples/gpt2"
sys.path[:0] = [str(SAMPLE), str(Path(__file__).parent)]

import checkpoint  # noqa: E402
from gpt2_on_ranks import run_sharded  # noqa: E402
from model import Cache, Model  # noqa: E402

PROMPT = "The quickest way to learn a language is"


def load(folder):
    return Model(checkpoint.read_config(folder), checkpoint.read_weights(folder))


def logits_of(reference, tokens):
    with torch.no_grad():
        return reference(torch.tensor(tokens)).logits.numpy()


def greedy(reference, prompt, limit):
    tokens = reference.generate(torch.tensor([prompt]), max_new_tokens=limit, do_sample=False)
    return tokens[0].tolist()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A saved model in which every weight, bias and scale is random, and the model itself."""
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_head": 4, "n_embd": 48, "n_positions": 40, "vocab_size": 211}
    reference = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    for parameter in reference.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    folder = tmp_path_factory.mktemp("gpt2")
    reference.save_pretrained(folder)
    return folder, reference


@pytest.fixture(scope="module")
def distilgpt2():
    try:
        folder = checkpoint.find(checkpoint.DISTILGPT2)
    except Exception as error:
        pytest.skip(f"{checkpoint.DISTILGPT2} can't be downloaded: {error}")
    return folder, GPT2LMHeadModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def tokens():
    return np.random.default_rng(0).integers(0, 211, (3, 17))


def test_a_small_model_has_the_same_logits(small, tokens):
    folder, reference = small
    np.testing.assert_allclose(load(folder).logits(tokens), logits_of(reference, tokens), atol=1e-4)


def test_tokens_may_come_in_pieces_through_the_cache(small, tokens):
    folder, reference = small
    model, cache = load(folder), Cache()
    pieces = [model.logits(piece, cache) for piece in np.split(tokens, [5, 6, 13], axis=1)]
    np.testing.assert_allclose(np.concatenate(pieces, 1), logits_of(reference, tokens), atol=1e-4)


def test_a_small_model_generates_the_same_tokens(small):
    folder, reference = small
    prompt = [5, 17, 100]
    assert [*prompt, *load(folder).generate(prompt, 30)] == greedy(reference, prompt, 30)


@pytest.mark.parametrize("count", [2, 4])
def test_sharded_weights_give_the_same_logits_with_two_all_reduces_a_layer(
    small, tokens, ranks, count, tmp_path
):
    folder, reference = small
    expected, prompt = logits_of(reference, tokens), [5, 17, 100]
    for logits, collectives, text in ranks(count)(run_sharded, folder, tokens, prompt, tmp_path):
        np.testing.assert_allclose(logits, expected, atol=1e-4)
        assert collectives == ["all_reduce"] * 2 * reference.config.n_layer
        assert [*prompt, *text] == greedy(reference, prompt, 8)


def test_the_fused_attention_weight_is_cut_into_three(small):
    folder, reference = small
    weights = checkpoint.read_weights(folder)
    fused = reference.transformer.h[1].attn.c_attn.weight.detach().numpy()
    np.testing.assert_array_equal(weights["h.1.attn.k.weight"], fused[:, 48:96])
    assert not [name for name in weights if "c_attn" in name]


def test_a_text_longer_than_the_model_allows_is_refused(small):
    with pytest.raises(ValueError, match="41 tokens are more than the model's 40"):
        load(small[0]).logits(np.zeros((1, 41), np.int64))


def test_a_setting_that_would_change_the_model_is_refused(small, tmp_path):
    settings = json.loads((small[0] / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**settings, "scale_attn_weights": False}))
    with pytest.raises(ValueError, match="scale_attn_weights is False, but must be True"):
        checkpoint.read_config(tmp_path)


def test_distilgpt2_has_the_same_logits(distilgpt2):
    folder, reference, tokenizer = distilgpt2
    tokens = np.array([tokenizer.encode(PROMPT * 4)])
    actual, expected = load(folder).logits(tokens), logits_of(reference, tokens)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)


def test_the_command_writes_the_same_text_as_transformers(distilgpt2):
    folder, reference, tokenizer = distilgpt2
    command = [sys.executable, SAMPLE / "generate.py", PROMPT, "--model", folder, "--tokens", "24"]
    written = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert written == tokenizer.decode(greedy(reference, tokenizer.encode(PROMPT), 24)) + "\n"


def test_the_command_writes_that_text_once_on_two_ranks(distilgpt2, mpirun):
    folder, reference, tokenizer = distilgpt2
    command = [sys.executable, SAMPLE / "generate.py", PROMPT, "--model", folder, "--tokens", "8"]
    written = mpirun(2, *command).stdout
    assert written == tokenizer.decode(greedy(reference, tokenizer.encode(PROMPT), 8)) + "\n"
