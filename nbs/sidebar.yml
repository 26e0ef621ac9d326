website:
  sidebar:
    contents:
      - index.ipynb
      - 01_data.ipynb
      - 02_sft.ipynb
      - 03_reinforce.ipynb
      - 04_reward.ipynb
      - 05_grid_search.ipynb
      - 06_rl.ipynb
      - 07_summeval.ipynb
      - 08_human_eval.ipynb
      - 09_bertscore_rl.ipynb
      - 10_algorithms.ipynb
      - 11_metric.ipynb
      - section: guides
        contents:
          - guides/apps.qmd
          - guides/commands.qmd
          - guides/contributing.qmd
          - guides/data.qmd
          - guides/hardware.qmd
          - guides/metrics.qmd
          - guides/rating.qmd
          - guides/results.qmd
          - guides/runs.qmd
      - section: lib
        contents:
          - lib/display.ipynb
          - lib/errors.ipynb
          - lib/parameters.ipynb
          - lib/settings.ipynb
          - lib/text.ipynb
          - section: apps
            contents:
              - lib/apps/drawing.ipynb
              - lib/apps/explore.ipynb
              - lib/apps/launch.ipynb
              - lib/apps/monitor.ipynb
              - lib/apps/rate.ipynb
          - section: cli
            contents:
              - lib/cli/applying.ipynb
              - lib/cli/apps.ipynb
              - lib/cli/evaluate.ipynb
              - lib/cli/main.ipynb
              - lib/cli/options.ipynb
              - lib/cli/training.ipynb
          - section: data
            contents:
              - lib/data/columns.ipynb
              - lib/data/export.ipynb
              - lib/data/files.ipynb
              - lib/data/judged.ipynb
              - lib/data/order.ipynb
              - lib/data/sources.ipynb
          - section: human
            contents:
              - lib/human/building.ipynb
              - lib/human/plots.ipynb
              - lib/human/report.ipynb
              - lib/human/store.ipynb
              - lib/human/study.ipynb
          - section: metrics
            contents:
              - lib/metrics/base.ipynb
              - lib/metrics/bertscore.ipynb
              - lib/metrics/blanc.ipynb
              - lib/metrics/bleu.ipynb
              - lib/metrics/bootstrap.ipynb
              - lib/metrics/chrf.ipynb
              - lib/metrics/cider.ipynb
              - lib/metrics/correlation.ipynb
              - lib/metrics/encoder.ipynb
              - lib/metrics/evaluation.ipynb
              - lib/metrics/habits.ipynb
              - lib/metrics/meteor.ipynb
              - lib/metrics/moverscore.ipynb
              - lib/metrics/rouge.ipynb
              - lib/metrics/rouge_we.ipynb
              - lib/metrics/stats.ipynb
              - lib/metrics/summaqa.ipynb
              - lib/metrics/supert.ipynb
              - lib/metrics/tables.ipynb
              - lib/metrics/tokens.ipynb
          - section: models
            contents:
              - lib/models/beams.ipynb
              - lib/models/card.ipynb
              - lib/models/decoders.ipynb
              - lib/models/kinds.ipynb
              - lib/models/loading.ipynb
              - lib/models/pointer.ipynb
              - lib/models/positions.ipynb
              - lib/models/predictor.ipynb
              - lib/models/summarizer.ipynb
              - lib/models/tokens.ipynb
              - lib/models/vocabulary.ipynb
          - section: pipeline
            contents:
              - lib/pipeline/apply.ipynb
              - lib/pipeline/comparison.ipynb
              - lib/pipeline/configs.ipynb
              - lib/pipeline/finetune.ipynb
              - lib/pipeline/judging.ipynb
              - lib/pipeline/presets.ipynb
              - lib/pipeline/report.ipynb
              - lib/pipeline/rewards.ipynb
              - lib/pipeline/train.ipynb
          - section: reward
            contents:
              - lib/reward/colours.ipynb
              - lib/reward/credit.ipynb
              - lib/reward/entailment.ipynb
              - lib/reward/guards.ipynb
              - lib/reward/idf.ipynb
              - lib/reward/letter.ipynb
              - lib/reward/masks.ipynb
              - lib/reward/mix.ipynb
              - lib/reward/reference.ipynb
              - lib/reward/spans.ipynb
          - section: rl
            contents:
              - lib/rl/policy.ipynb
          - section: runs
            contents:
              - lib/runs/cache.ipynb
              - lib/runs/checkpoints.ipynb
              - lib/runs/curves.ipynb
              - lib/runs/folder.ipynb
              - lib/runs/log.ipynb
              - lib/runs/ranks.ipynb
          - section: search
            contents:
              - lib/search/findings.ipynb
              - lib/search/plots.ipynb
          - section: sft
            contents:
              - lib/sft/bookkeeping.ipynb
              - lib/sft/pointer.ipynb
