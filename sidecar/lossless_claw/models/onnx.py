"""A local sentence-embedding model, from a folder or by its Hugging Face name."""

import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lossless_claw.errors import ConfigError

MOST_TOKENS = 256
_loading = threading.Lock()


@cache
def _load(name: str) -> tuple[Any, Any]:
    try:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer
    except ImportError as error:
        packages = "onnxruntime tokenizers huggingface-hub"
        raise ConfigError(f"{error.name} is missing. Run: pip --python '{sys.executable}' install {packages}") from None

    def fetch(file: str) -> str:
        return str(Path(name, file)) if Path(name).is_dir() else str(hf_hub_download(name, file))

    tokenizer = Tokenizer.from_file(fetch("tokenizer.json"))
    tokenizer.enable_truncation(MOST_TOKENS)
    tokenizer.no_padding()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return tokenizer, onnxruntime.InferenceSession(
        fetch("onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
    )


def embed(name: str, texts: list[str]) -> NDArray[np.float32]:
    """The mean of each text's token vectors. One text at a time needs no padding, which is quicker on a CPU."""
    with _loading:
        tokenizer, session = _load(name)
    vectors = []
    for encoding in tokenizer.encode_batch(texts):
        given = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        inputs = {spec.name: np.array([given[spec.name]], dtype=np.int64) for spec in session.get_inputs()}
        vectors.append(session.run(None, inputs)[0][0].mean(axis=0))
    return np.array(vectors, dtype=np.float32)
