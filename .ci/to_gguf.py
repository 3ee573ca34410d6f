"""Convert a SmolLM2 folder to GGUF for the llama-server test: to_gguf.py FOLDER OUTPUT."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np


def read_tensors(path):
    """A safetensors file is a length, a JSON header and the data. numpy has no bfloat16."""
    raw = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    header = json.loads(raw[8:start].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}; only BF16 is supported.")
        first, last = entry["data_offsets"]
        high_halves = np.array(raw[start + first : start + last]).view(np.uint16)
        yield name, (high_halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def interleave_halves(weights, heads):
    """Transformers rotates the two halves of a head against each other, llama.cpp neighbours."""
    halves = weights.reshape(heads, 2, -1, weights.shape[-1])
    return np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(weights.shape)


def write_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def write_tokenizer(writer, folder):
    ids = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    added = json.loads((folder / "tokenizer_config.json").read_bytes())["added_tokens_decoder"]
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    writer.add_token_types([control if str(n) in added else normal for n in range(len(ids))])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def write_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in read_tensors(folder / "model.safetensors"):
        if heads := rotated.get(name.split(".")[-2]):
            weights = interleave_halves(weights, heads)
        form = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        renamed = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(renamed, gguf.quantize(weights, form), raw_dtype=form)


def main(folder, output):
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, "llama")
    write_shape(writer, config)
    write_tokenizer(writer, folder)
    write_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
