"""Continues a text with GPT-2, taking the likeliest token each time.

Under mpirun, the ranks share the model's layers.
"""

import argparse
import sys

import checkpoint
import parallel
from model import Model
from safetensors import SafetensorError
from tokenizers import Tokenizer

import opdock
from opdock import dist


def continue_text(model: str, prompt: str, limit: int) -> str:
    folder = checkpoint.find(model)
    tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
    config, weights = checkpoint.read_config(folder), checkpoint.read_weights(folder)
    if dist.world_size() > 1:
        weights = parallel.shard_weights(config, weights)
    network = Model(config, weights)
    tokens = tokenizer.encode(prompt).ids
    return str(tokenizer.decode([*tokens, *network.generate(tokens, limit)]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("prompt", help="the text to continue")
    parser.add_argument(
        "--model", default=checkpoint.DISTILGPT2, help="a folder, or a name on Hugging Face"
    )
    parser.add_argument("--tokens", type=int, default=32, help="how many tokens to add at most")
    options = parser.parse_args()
    try:
        text = continue_text(options.model, options.prompt, options.tokens)
    except (OSError, ValueError, SafetensorError, opdock.Error) as error:
        sys.exit(f"{parser.prog}: {error}")
    if dist.rank() == 0:
        print(text)


if __name__ == "__main__":
    main()
