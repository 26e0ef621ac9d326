website:
  sidebar:
    contents:
      - index.ipynb
      - section: Chapters
        contents:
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
          - 12_checking.ipynb
          - 13_truth.ipynb
      - section: Guides
        contents:
          - guides/tutorial.qmd
          - guides/data.qmd
          - guides/summarizing.qmd
          - guides/checking.qmd
          - guides/language-models.qmd
          - guides/serving.qmd
          - guides/commands.qmd
          - guides/settings.qmd
          - guides/runs.qmd
          - guides/models.qmd
          - guides/hardware.qmd
          - guides/metrics.qmd
          - guides/rating.qmd
          - guides/apps.qmd
          - guides/reproducing.qmd
          - guides/results.qmd
          - guides/contributing.qmd
      - section: API
        contents: lib
