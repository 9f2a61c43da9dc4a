# Each target sets up .venv first. To use a Python that has the packages already, as in Colab,
# name it: make demo PYTHON=python
VENV := .venv
ifdef PYTHON
needs =
else
PYTHON := $(VENV)/bin/python
needs = $(VENV)/.has-$(1)
endif

# Packages are installed uncompiled, so without their bytecode each process would take 10 s to start.
unexport PYTHONDONTWRITEBYTECODE

# Passes a variable as one quoted argument of an option, if it is set.
option = $(if $($(2)),$(1) '$(subst ','\'',$($(2)))')
common = $(call option,--trials,TRIALS) $(call option,--out,OUT)
protocol = $(common) $(if $(LABELS),--labels $(LABELS)) $(call option,--seed,SEED) \
	$(call option,--centres,CENTRES) $(call option,--kernel-width,KERNEL_WIDTH) \
	$(call option,--adaptive,ADAPTIVE)
sets = $(if $(DATA),--data $(DATA))

# Compiled programs are kept between runs. Benchmarks compile afresh.
KEEP_COMPILED := demo reproduce-landmine reproduce-mat reproduce-notam2 notam2-uncertainty \
	studies publish scorecard scorecard-release test test-checks
$(KEEP_COMPILED): export JAX_COMPILATION_CACHE_DIR ?= $(CURDIR)/.jax_cache
$(KEEP_COMPILED): export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS ?= 0.05
compare-%: export JAX_COMPILATION_CACHE_DIR ?= $(CURDIR)/.jax_cache
compare-%: export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS ?= 0.05

.PHONY: self-check demo reproduce-landmine reproduce-mat reproduce-notam2 notam2-uncertainty compare \
	studies trust cold-start publish scorecard scorecard-release bench test test-checks \
	test-shapes test-slow accelerator-report lint always
.PRECIOUS: $(VENV)/.has-%

self-check: $(call needs,experiments)
	@"$(PYTHON)" -m ssmtl_jax.self_check

demo: $(call needs,experiments)
	@"$(PYTHON)" -m experiments.ssmtl.demo $(common)

reproduce-landmine: $(call needs,experiments)
	@"$(PYTHON)" -m experiments.ssmtl.landmine $(protocol)

reproduce-mat: OUT ?= results/mat
reproduce-mat: $(call needs,experiments)
	$(if $(MAT),,$(error Name the file: make reproduce-mat MAT=mines.mat))
	@"$(PYTHON)" -m experiments.ssmtl.landmine $(protocol) $(call option,--mat,MAT) \
		$(call option,--features-name,FEATURES_NAME) $(call option,--labels-name,LABELS_NAME)

reproduce-notam2: $(call needs,experiments)
	@"$(PYTHON)" -m experiments.notam2.reproduce $(common) $(sets) $(call option,--sweeps,SWEEPS)

notam2-uncertainty: $(call needs,experiments)
	@"$(PYTHON)" -m experiments.notam2.uncertainty $(common) $(call option,--sweeps,SWEEPS) \
		$(if $(ONLY),--checks $(ONLY))

COMPARE = "$(PYTHON)" -m experiments.compare
draws = $(common) $(call option,--seed,SEED)
for_suites = $(foreach extra,experiments tables peers,$(call needs,$(extra)))
STUDIES := new-task active opposed tox21 questionnaire groupings views

# The chemistry and text extras are large, so only what needs them installs them.
compare-classes publish: $(call needs,text)
compare-tox21 studies publish scorecard scorecard-release: $(call needs,chemistry)

compare-%: $(for_suites) always
	@$(COMPARE) $* $(draws) $(sets)

compare: compare-scoreboard
trust: compare-trust
cold-start: compare-cold-start

studies: $(for_suites)
	@$(COMPARE) $(STUDIES) $(draws) $(if $(ONLY),--data $(ONLY))

publish: $(for_suites)
	@$(COMPARE) $(ONLY) $(draws) --publish

scorecard: $(for_suites)
	@$(COMPARE) $(ONLY) $(draws) $(sets) $(call option,--jobs,JOBS) --scorecard

# Today's suites on the package as it was at a commit.
scorecard-release: $(for_suites)
	$(if $(RELEASE),,$(error Name the commit: make scorecard-release RELEASE=main))
	@set -e; commit=$$(git rev-parse --short $(RELEASE)); folder=results/releases/$$commit; \
	mkdir -p $$folder; git archive $$commit ssmtl_jax | tar -x -C $$folder; \
	PYTHONSAFEPATH=1 PYTHONPATH=$$folder:. \
		$(COMPARE) $(ONLY) $(draws) $(sets) $(call option,--jobs,JOBS) --scorecard --as-release $$commit

# All that is to be run on a GPU or TPU, beside the same machine's CPU.
accelerator-report: self-check test
	$(MAKE) reproduce-landmine OUT=results/accelerator/landmine
	$(MAKE) bench OUT=results/accelerator/bench
	JAX_PLATFORMS=cpu $(MAKE) reproduce-landmine OUT=results/host/landmine
	JAX_PLATFORMS=cpu $(MAKE) bench OUT=results/host/bench

bench: $(call needs,experiments) $(call needs,tables) $(call needs,chemistry)
	@"$(PYTHON)" -m experiments.bench.run $(call option,--out,OUT) $(ONLY)

test: $(call needs,test)
	"$(PYTHON)" -m pytest -n 2 --dist loadfile

# Tests that reach each annotated function. Those of bad input are left out: its shapes are wrong.
test-shapes: $(call needs,test)
	"$(PYTHON)" -m pytest -n 2 --dist loadfile \
		-p tests.shapes --jaxtyping-packages=ssmtl_jax,tests.shapes.check -k 'not pickle' \
		ssmtl_jax tests/features tests/relations tests/test_metrics.py \
		tests/ssmtl/test_graph.py tests/ssmtl/test_priors.py \
		'tests/released/test_format_2.py::test_it_does_what_it_did_also_once_stored_again' \
		'tests/released/test_format_2.py::test_it_takes_the_whole_table_with_more_labels[real]'

test-checks: $(call needs,test)
	"$(PYTHON)" -m pytest -n 2 --dist loadgroup -m checks tests/test_checks.py

test-slow: $(call needs,test)
	"$(PYTHON)" -m pytest -n 2 -m slow
	"$(PYTHON)" -m pytest -n 2 --dist loadgroup -m covering tests/test_checks.py

lint: $(call needs,lint)
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -m mypy
	"$(PYTHON)" -c "from importlinter.cli import lint_imports_command as run; run()" --no-cache

$(VENV)/.has-%: pyproject.toml
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --no-compile --editable '.[$*]'
	touch $@
