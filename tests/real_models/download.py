"""Fetches the model by name. It runs apart from the tests, which cannot reach beyond loopback."""

import sys

from huggingface_hub import hf_hub_download

from tests.support.shared import IS_STRICT, ROOT

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
DIRECTORY = ROOT / "build" / "smollm2"
FILES = ["config.json", "model.safetensors", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]


def is_downloaded():
    return all((DIRECTORY / name).exists() for name in FILES)


if __name__ == "__main__" and not is_downloaded():
    try:
        # File by file, since a mirror need not list a repository.
        for name in FILES:
            hf_hub_download(NAME, name, local_dir=DIRECTORY)
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        print(f"{NAME} could not be downloaded: {error}", file=sys.stderr)
        sys.exit(IS_STRICT)
