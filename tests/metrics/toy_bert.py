"""Tiny BERTs with set weights, so that what a metric makes of them can be worked out by hand.

Each word has a direction at right angles to the others', and the layers pass it on unchanged.
"""

import torch
import transformers

WORDS = ["the", "bridge", "ferry", "closes", "opens", "leeds", "in", "fog", "##gy"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *WORDS]
WIDTH = 2 * len(VOCABULARY)
ANSWER_LOGIT = 2.0


def direction(token):
    """A unit vector with mean 0, which a layer norm only stretches, to the length of WIDTH ** 0.5."""
    vector, i = torch.zeros(WIDTH), VOCABULARY.index(token)
    vector[2 * i], vector[2 * i + 1] = 0.5**0.5, -(0.5**0.5)
    return vector


@torch.no_grad()
def save(folder, head):
    config = transformers.BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=4,
        layer_norm_eps=1.0 if head == "ForMaskedLM" else 1e-12,  # else a zero vector is blown up into noise
        id2label={0: "O", 1: "B-LOC"},
    )
    model = getattr(transformers, f"Bert{head}")(config)
    for name, parameter in model.named_parameters():
        parameter.fill_(name.endswith("LayerNorm.weight"))
    table = model.get_input_embeddings().weight
    table.copy_(torch.stack([direction(token) for token in VOCABULARY]))
    if head == "ForMaskedLM":  # guesses the commonest word of its input
        table[: -len(WORDS)] = 0
        attention = model.bert.encoder.layer[0].attention
        for layer in (attention.self.value, attention.output.dense, model.cls.predictions.transform.dense):
            layer.weight.copy_(torch.eye(WIDTH))
    if head == "ForQuestionAnswering":  # answers "leeds" to everything
        model.qa_outputs.weight[:] = direction("leeds") * ANSWER_LOGIT / WIDTH**0.5
    if head == "ForTokenClassification":  # knows one entity, "leeds"
        model.classifier.weight[1], model.classifier.bias[0] = direction("leeds"), 1
    model.save_pretrained(folder)
    vocabulary = {token: i for i, token in enumerate(VOCABULARY)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)  # with no maximum length
    return str(folder)
