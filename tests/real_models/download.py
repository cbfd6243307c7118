"""Fetches the model by name. It runs apart from the tests, which cannot reach beyond loopback."""

import sys

from huggingface_hub import snapshot_download

from tests.support.shared import IS_STRICT, ROOT

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
DIRECTORY = ROOT / "build" / "smollm2"
FILES = ["config.json", "model.safetensors", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]


def is_downloaded():
    return all((DIRECTORY / name).exists() for name in FILES)


if __name__ == "__main__" and not is_downloaded():
    try:
        snapshot_download(NAME, local_dir=DIRECTORY, allow_patterns=FILES)
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        print(f"{NAME} could not be downloaded: {error}", file=sys.stderr)
        sys.exit(IS_STRICT)
