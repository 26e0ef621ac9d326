"""Tiny random models with real architectures and tokenizers, for the tests and for rehearsals."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers


def fit_tokenizer(texts: Sequence[str], family: str) -> Any:
    names = {
        "bos_token": "<s>",
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
    }
    if family == "t5":
        del names["bos_token"], names["mask_token"]
        core = Tokenizer(models.BPE(unk_token="<unk>"))
        core.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
        core.decoder, alphabet = decoders.Metaspace(), []
        core.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    else:
        core = Tokenizer(models.BPE())
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
        if family == "bart":
            core.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    options = {"special_tokens": list(names.values()), "initial_alphabet": alphabet, "show_progress": False}
    core.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=500, **options))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names)


@torch.no_grad()
def _make_brief(bart: Any, end: int) -> None:
    "A random BART would write up to its cap. Its first coordinate now favours the end token from the tenth place on."
    words, places = bart.get_input_embeddings().weight, bart.model.decoder.embed_positions.weight
    words[:, 0], words[end, 0] = 0, 10
    places[:, 0], places[:12, 0] = 10, -10


def save_writer(
    folder: Path, family: str, texts: Sequence[str], seed: int = 0, brief: bool = False, **config: Any
) -> None:
    "Save a `bart`, `t5` or `gpt2` with a tokenizer fitted to `texts`, and with any `config` values changed."
    tokenizer = fit_tokenizer(texts, family)
    sizes = {
        "bart": dict(d_model=16, encoder_layers=1, decoder_layers=2, encoder_ffn_dim=32, decoder_ffn_dim=32)
        | dict(encoder_attention_heads=2, decoder_attention_heads=2, init_std=0.15 if brief else 0.3),
        "t5": dict(d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2, decoder_start_token_id=0),
        "gpt2": dict(n_embd=16, n_layer=2, n_head=2, initializer_range=0.3, bos_token_id=0, eos_token_id=2),
    }
    chosen = transformers.AutoConfig.for_model(family, **{"vocab_size": len(tokenizer)} | sizes[family] | config)
    kind = transformers.AutoModelForCausalLM if family == "gpt2" else transformers.AutoModelForSeq2SeqLM
    torch.manual_seed(seed)
    model = kind.from_config(chosen)
    if brief:
        _make_brief(model, tokenizer.eos_token_id)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_encoder(folder: Path, head: str, texts: Sequence[str], layers: int) -> None:
    "Save a BERT with a `head` such as `MaskedLM`. It knows the words of `texts`, and spells any others."
    letters = [chr(code) for code in range(33, 127) if not chr(code).isupper()]
    words = sorted({word for text in texts for word in text.lower().split() if word.isalpha() and len(word) > 1})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{own}" for own in letters), *words]
    labels = ["O", "B-LOC"] if head == "TokenClassification" else ["neutral", "entailment"]
    sizes = dict(hidden_size=16, num_hidden_layers=layers, num_attention_heads=1, intermediate_size=16)
    config = transformers.BertConfig(vocab_size=len(pieces), id2label=dict(enumerate(labels)), **sizes)
    torch.manual_seed(0)
    getattr(transformers, f"BertFor{head}")(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}).save_pretrained(folder)
