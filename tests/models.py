"""Small real models with random weights, and a few lines to feed them."""

import torch
import transformers

import tokenpipe as tp

LINES = ["the cat sat on the mat", "a dog", "it sat", "the dog and the cat sat on a mat all day", "no"]
WORDS = tp.WordTokenizer.fit(LINES)


def language_model(kind, vocab_size, attention="sdpa"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.AutoConfig.for_model(kind, vocab_size=vocab_size, initializer_range=0.5, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()
