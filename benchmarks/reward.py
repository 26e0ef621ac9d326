"""Both estimators against the thesis's plain way, side by side; and the memory of `exact` as masks multiply."""

from functools import partial

from common import SUMMARY_TOKENS, bart_base, measure, parser, plain_reward, race

from selfsum import PredictorReward


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--summaries", type=int, default=2, help="scored in each call")
    flags.add_argument("--only", choices=["speed", "memory"])
    flags.add_argument("--lengths", nargs="+", choices=SUMMARY_TOKENS, default=SUMMARY_TOKENS, help="of the summaries")
    arguments = flags.parse_args()
    with bart_base(arguments) as (name, text):
        # A fixed mask token, so that the baseline's values can be compared.
        gradient = PredictorReward(name, max_document_tokens=arguments.document_tokens, mask_token="mask")
        exact = gradient.using(estimator="exact")
        documents = [text(arguments.document_tokens) for _ in range(arguments.summaries)]
        gradient(documents[:1], [text(8)])  # warm up

        if arguments.only != "speed":
            print("Peak memory of exact")
            for count in (20, 200):
                job = partial(exact.using(mask_strategy="random", mask_count=count), documents[:1], [text(30)])
                print(f"  {count:>3} masks  {measure(job)[2]:5.2f} GB", flush=True)

        for corpus in arguments.lengths if arguments.only != "memory" else ():
            tokens = SUMMARY_TOKENS[corpus]
            summaries = [text(tokens) for _ in documents]
            print(f"{corpus} length: summaries of {tokens} tokens, {[len(own.split()) for own in summaries]} words")
            rewards = {"baseline": plain_reward(exact), "exact": exact, "gradient": gradient}
            rewards["shortlist"] = gradient.using(shortlist=arguments.shortlist)
            results = race({key: partial(own, documents, summaries) for key, own in rewards.items()}, arguments.repeats)
            plain, ours = ([span.value for own in results[key] for span in own.spans] for key in ("baseline", "exact"))
            print(
                f"  exact differs from the baseline by {max(abs(a - b) for a, b in zip(plain, ours, strict=True)):.1e}"
            )


if __name__ == "__main__":
    main()
