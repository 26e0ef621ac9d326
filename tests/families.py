"""The model families that selfsum supports, each with the configuration of a tiny one.

`python tests/families.py` prints the table of nbs/guides/models.qmd.
"""

from typing import NamedTuple


class Family(NamedTuple):
    name: str
    config: dict
    tokenizer: str  # that of conftest.py's bart, t5 or gpt2; or `chat`, which is gpt2's with a template
    gradient: bool = True  # whether it can be the `gradient` estimator's predictor

    @property
    def kind(self):
        return "encoder-decoder" if self.tokenizer in ("bart", "t5") or "encoder" in self.config else "decoder-only"


BART = dict(d_model=16, encoder_layers=1, decoder_layers=1, encoder_ffn_dim=32, decoder_ffn_dim=32, init_std=0.3)
BART |= dict(encoder_attention_heads=2, decoder_attention_heads=2, forced_eos_token_id=None)
T5 = dict(d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=0)
LED = dict(attention_window=4, max_encoder_position_embeddings=64, max_decoder_position_embeddings=16)
IDS = dict(bos_token_id=0, pad_token_id=1, eos_token_id=2)
LLAMA = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=1)
LLAMA |= dict(head_dim=8, initializer_range=0.3, **IDS)
WINDOW = dict(sliding_window=6, layer_types=["sliding_attention", "full_attention"])  # shorter than any input
GEMMA = LLAMA | WINDOW | dict(query_pre_attn_scalar=8, tie_word_embeddings=False)
T5GEMMA = GEMMA | dict(vocab_size=500, sliding_window=512, final_logit_softcapping=3.0)
HYBRID = dict(layer_types=["linear_attention", "full_attention"], linear_key_head_dim=8, linear_value_head_dim=8)
HYBRID |= dict(linear_num_key_heads=2, linear_num_value_heads=2, head_dim=16)
EXPERTS = dict(num_experts=2, num_experts_per_tok=1, moe_intermediate_size=16)

FAMILIES = {
    "bart": Family("BART", BART | dict(forced_bos_token_id=0), "bart"),
    "mbart": Family("mBART", BART, "bart"),  # it has no start token
    "pegasus": Family("Pegasus", BART, "t5"),
    "led": Family("LED", BART | LED | dict(forced_bos_token_id=0), "bart", gradient=False),
    "t5": Family("T5, FLAN-T5", T5, "t5"),
    "mt5": Family("mT5", T5, "t5"),
    "longt5": Family("LongT5", T5 | dict(local_radius=3), "t5", gradient=False),
    "t5gemma": Family("T5Gemma", dict(encoder=T5GEMMA, decoder=T5GEMMA, **IDS), "gpt2"),
    "gpt2": Family("GPT-2", dict(n_embd=16, n_layer=2, n_head=2, initializer_range=0.3, **IDS), "gpt2"),
    "llama": Family("Llama, SmolLM2", LLAMA, "chat"),
    "mistral": Family("Mistral", LLAMA | dict(sliding_window=6), "chat"),
    "phi3": Family("Phi-3", LLAMA | dict(sliding_window=6), "chat"),
    "qwen2": Family("Qwen2, Qwen2.5", LLAMA, "chat"),
    "qwen3": Family("Qwen3", LLAMA, "chat"),
    "qwen3_moe": Family("Qwen3 with experts", LLAMA | EXPERTS, "chat"),
    "qwen3_5_text": Family("Qwen3.5", LLAMA | HYBRID, "chat"),
    "gemma2": Family("Gemma 2", GEMMA | dict(final_logit_softcapping=3.0), "chat"),
    "gemma3_text": Family("Gemma 3", GEMMA, "chat"),
}


def table():
    rows = [
        f"| {own.name} | `{key}` | {own.kind} | {'`gradient`, `exact`' if own.gradient else '`exact`'} |"
        for key, own in FAMILIES.items()
    ]
    return "\n".join(["| Family | `model_type` | Kind | Estimators as the predictor |", "|---|---|---|---|", *rows])


TEMPLATE = (
    "{% for turn in messages %}<s>{{ turn.role }}: {{ turn.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% if enable_thinking is false %} (no thoughts){% endif %}{% endif %}"
)


def save(key, folder, tokenizers, dtype="float32", **changes):
    "Saves a random model of this family in `folder`. `tokenizers` holds the folders of conftest.py's three models."
    import torch
    import transformers

    family = FAMILIES[key]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizers[family.tokenizer.replace("chat", "gpt2")])
    tokenizer.chat_template = TEMPLATE if family.tokenizer == "chat" else None
    values = {"vocab_size": 500} | family.config | changes
    forced = values.pop("forced_bos_token_id", None)
    torch.manual_seed(0)
    model = auto_class(key).from_config(transformers.AutoConfig.for_model(key, **values))
    model.generation_config.forced_bos_token_id = forced
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def auto_class(key):
    import transformers

    seq2seq = FAMILIES[key].kind == "encoder-decoder"
    return transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM


def card_writes(folder, document, capsys, reads="document"):
    "What the code in a saved model's card prints."
    code = (folder / "README.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0]
    capsys.readouterr()
    exec(code, {"folder": str(folder), reads: document})
    return capsys.readouterr().out.strip()


if __name__ == "__main__":
    print(table())
