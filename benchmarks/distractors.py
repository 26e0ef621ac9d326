"""Word-level AUC in the distractor-summary test: 22-word mixtures, documents cut short, no IDF."""

import argparse
from itertools import product

from selfsum import PredictorReward
from selfsum.data.corpus import head, load_corpus
from selfsum.errors import progress
from selfsum.experiments.grid import Case, make_cases
from selfsum.metrics.correlation import pooled_auc
from selfsum.models.loading import DEFAULT_MODEL

Words = list[tuple[float, bool]]  # the reward of each word of a mixture, and whether it is a true one


def word_rewards(reward: PredictorReward, case: Case) -> Words:
    words = reward.by_word(case.mixed, reward([case.document], [case.mixed])[0])
    return [(word.value, true) for word, true in zip(words, case.is_true, strict=True)]


def show(label: str, cases: list[Words]) -> None:
    columns = zip(*((i, *word) for i, words in enumerate(cases) for word in words), strict=True)
    print(f"{label:<22}{len(cases):>4} documents   AUC {pooled_auc(*columns)}", flush=True)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--dataset", default="xsum")
    flags.add_argument("--split", choices=["validation", "test"], default="test")
    flags.add_argument("--predictor", default=DEFAULT_MODEL)
    flags.add_argument("--documents", type=int, default=100)
    flags.add_argument("--exact-documents", type=int, default=100, help="the first so many; 0 leaves exact out")
    flags.add_argument("--bias", type=float, nargs="+", default=[-1.5], help="values of attention_bias to try")
    flags.add_argument("--shortlist", type=int, help="try gradient with this shortlist too")
    flags.add_argument("--masks", nargs="+", default=["random"], help="values of mask_token to try under exact")
    flags.add_argument("--document-tokens", type=int, default=128)
    arguments = flags.parse_args()
    cases = make_cases(
        head(getattr(load_corpus(arguments.dataset), arguments.split), arguments.documents), mixed_words=22
    )
    reward = PredictorReward(arguments.predictor, max_document_tokens=arguments.document_tokens)
    few = cases[: arguments.exact_documents]
    for bias, shortlist in product(arguments.bias, dict.fromkeys([None, arguments.shortlist])):
        biased = reward.using(attention_bias=bias, shortlist=shortlist)
        scored = [word_rewards(biased, case) for case in progress(cases, "gradient")]
        for count in sorted({len(cases), len(few)} - {0}):
            show(f"{'shortlist' if shortlist else 'gradient'}, b = {bias}", scored[:count])
    for mask in arguments.masks if few else ():
        exact = reward.using(estimator="exact", mask_token=mask)
        show(f"exact, {mask}", [word_rewards(exact, case) for case in progress(few, "exact")])


if __name__ == "__main__":
    main()
