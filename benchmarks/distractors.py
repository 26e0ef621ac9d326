"""Word-level AUC in the distractor-summary test: 22-word mixtures, documents cut to 128 tokens, no IDF."""

import argparse

import numpy as np

from selfsum import PredictorReward
from selfsum.data.corpus import head, load_corpus
from selfsum.errors import progress
from selfsum.models.loading import DEFAULT_MODEL
from selfsum.search.grid import Case, auc, make_cases

Words = tuple[list[float], list[float]]  # the rewards of one mixture's true and false words


def word_rewards(reward: PredictorReward, case: Case) -> Words:
    values = np.array([word.value for word in reward.by_word(case.mixed, reward([case.document], [case.mixed])[0])])
    return values[case.is_true].tolist(), values[np.logical_not(case.is_true)].tolist()


def pooled_auc(cases: list[Words]) -> float:
    return auc([value for true, _ in cases for value in true], [value for _, false in cases for value in false])


def show(label: str, cases: list[Words]) -> None:
    resamples = np.random.default_rng(0).integers(len(cases), size=(500, len(cases)))
    low, high = np.percentile([pooled_auc([cases[i] for i in indices]) for indices in resamples], [2.5, 97.5])
    print(f"{label:<22}{len(cases):>4} documents   AUC {pooled_auc(cases):.3f} [{low:.3f}, {high:.3f}]", flush=True)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--dataset", default="xsum")
    flags.add_argument("--split", choices=["validation", "test"], default="test")
    flags.add_argument("--predictor", default=DEFAULT_MODEL)
    flags.add_argument("--documents", type=int, default=100)
    flags.add_argument("--exact-documents", type=int, default=100, help="the first so many; 0 leaves exact out")
    flags.add_argument("--bias", type=float, nargs="+", default=[-1.5], help="values of attention_bias to try")
    arguments = flags.parse_args()
    cases = make_cases(
        head(getattr(load_corpus(arguments.dataset), arguments.split), arguments.documents), mixed_words=22
    )
    reward, few = PredictorReward(arguments.predictor, max_document_tokens=128), cases[: arguments.exact_documents]
    for bias in arguments.bias:
        biased = reward.using(attention_bias=bias)
        scored = [word_rewards(biased, case) for case in progress(cases, "gradient")]
        for count in sorted({len(cases), len(few)} - {0}):
            show(f"gradient, b = {bias}", scored[:count])
    if few:
        exact = reward.using(estimator="exact")
        show("exact", [word_rewards(exact, case) for case in progress(few, "exact")])


if __name__ == "__main__":
    main()
