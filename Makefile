PYTHON ?= python3
DATASET ?= sample
export PATH := $(CURDIR)/.venv/bin:$(PATH)
READY := .venv/.ready

.PHONY: setup demo reproduce plan rehearse page long long-chain long-rest reading claims exhibits test lint examples pytest export refresh readme docs

setup: $(READY)

$(READY): settings.ini constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(READY)
	.venv/bin/papermill --no-progress-bar nbs/06_rl.ipynb out.ipynb -p dataset sample -p lesson_updates 0

# make reproduce [DATASET=xsum PRESET=thesis SIZES=scripts/sizes/small.json UNTIL=grid ONLY=rl RECORDS=folder]
# plan and rehearse take the same.
REPRODUCE = .venv/bin/python scripts/reproduce.py "$(DATASET)" $(PRESET) $(if $(SIZES),--sizes "$(SIZES)") $(UNTIL:%=--until %) \
	$(ONLY:%=--only %) $(if $(RECORDS),--records "$(RECORDS)")

reproduce: $(READY)
	$(REPRODUCE)

plan rehearse page: $(READY)
	$(REPRODUCE) --$@

# The long run: two stages at a time, each on one thread. A stage that has left its record is passed over.
KEPT := nbs/guides/records
LONG := scripts/reproduce.py xsum thesis --records $(KEPT)
SEEDED ?= paper paper.1 letter-t $(addprefix letter-t.,1 2 3 4 5 6 7 8 9)

long:
	$(MAKE) long-chain
	$(MAKE) long-rest

long-chain: $(READY)
	$(MAKE) --jobs 2 --keep-going $(KEPT)/summeval.json $(KEPT)/reward.json $(KEPT)/summeval.1.json

long-rest: $(READY)
	$(MAKE) --jobs 2 --keep-going $(SEEDED:%=$(KEPT)/%.json)

$(KEPT)/%.json:
	OMP_NUM_THREADS=1 THP_MEM_ALLOC_ENABLE=1 .venv/bin/python $(LONG) --sizes scripts/sizes/long.json --only $*

$(KEPT)/rl.json $(KEPT)/rl.1.json: | $(KEPT)/summarizer.json $(KEPT)/predictor.json
$(KEPT)/summeval.json: | $(KEPT)/rl.json
$(KEPT)/summeval.1.json: | $(KEPT)/rl.1.json
$(KEPT)/grid.json: | $(KEPT)/predictor.json
$(KEPT)/data.json: | $(KEPT)/grid.json
$(KEPT)/reward.json: | $(KEPT)/data.json

reading: $(READY)
	.venv/bin/python $(LONG) --labels "$(LABELS)" --reader "$(READER)" $(SEED:%=--only summeval.%)

# The published page: its claims from the records, or its exhibits too, from the runs folder.
claims exhibits: $(READY)
	.venv/bin/python scripts/reproduce.py --publish $@

# The three parts run side by side.
test: $(READY)
	@$(MAKE) --no-print-directory --jobs 3 lint examples pytest

lint: $(READY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/python scripts/check_notebooks.py
	.venv/bin/mypy

examples: $(READY)
	OMP_NUM_THREADS=1 .venv/bin/python scripts/run_examples.py

pytest: $(READY)
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# After editing a notebook.
export: $(READY)
	.venv/bin/ruff format nbs
	.venv/bin/nbdev-clean
	.venv/bin/nbdev-export
	.venv/bin/python scripts/list_settings.py

# make refresh NB=nbs/06_rl.ipynb [ARGS="-p updates 10"]
refresh: $(READY)
	.venv/bin/python scripts/refresh.py $(NB) $(ARGS)

readme: $(READY)
	.venv/bin/python scripts/readme.py

docs: $(READY)
	@command -v quarto >/dev/null || { echo "make docs needs Quarto on PATH: https://quarto.org"; exit 1; }
	.venv/bin/nbdev-docs --n-workers 0
	.venv/bin/python scripts/check_links.py
