"""Training under a thesis preset starts only from the supervised models that the preset describes."""

import pytest

import selfsum
from selfsum.errors import SelfsumError
from selfsum.runs.folder import default_folder
from selfsum.training.planning import plan_finetuning


@pytest.mark.parametrize(
    ("settings", "folder"),
    [
        ({"role": "summarizer"}, "summarizer"),
        ({"role": "summarizer", "train_part": "all"}, "summarizer-all"),
        ({"role": "summarizer", "mask_token": "mask"}, "summarizer"),
        ({"role": "predictor", "mask_token": "random"}, "predictor"),
        ({"role": "predictor", "mask_token": "<mask>"}, "predictor-mask"),
        ({"role": "predictor", "mask_token": "unk", "train_part": "all"}, "predictor-all-unk"),
    ],
)
def test_a_variant_gets_a_folder_of_its_own(settings, folder):
    assert plan_finetuning({"dataset": "sample", "preset": "thesis"} | settings)[1].folder.name == folder


def test_another_summarizer_in_the_usual_folder_is_refused_unless_it_is_named(bart):
    small = dict(updates=1, batch_size=2, max_document_tokens=16, max_new_tokens=6, validation_documents=1)
    supervised = small | {"model": bart, "optimizer": "adamw"}
    usual = default_folder("sample", "thesis", "summarizer")
    selfsum.finetune("sample", "summarizer", out=usual, preset="thesis", train_part="all", **supervised)
    settings = small | dict(preset="thesis", reward="letter-t", eos_ban=2, test_documents=0, validation_metrics=None)
    with pytest.raises(SelfsumError, match="train_part is 'all' and should be 'first_half'"):
        selfsum.train("sample", finetune=supervised, **settings)
    with pytest.raises(SelfsumError, match="updates is 1 and should be 15000"):
        selfsum.train("sample", finetune={"model": bart, "train_part": "all"}, **settings)
    assert selfsum.train("sample", model=str(usual), **settings).finished
