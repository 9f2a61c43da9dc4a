# Each target sets up .venv first. To use a Python that has the packages already, as in Colab,
# name it: make demo PYTHON=python
VENV := .venv
ifdef PYTHON
needs =
else
PYTHON := $(VENV)/bin/python
needs = $(VENV)/.has-$(1)
endif

# Passes a variable as one quoted argument of an option, if it is set.
option = $(if $($(2)),$(1) '$(subst ','\'',$($(2)))')
common = $(call option,--trials,TRIALS) $(call option,--out,OUT)
protocol = $(common) $(if $(LABELS),--labels $(LABELS)) $(call option,--seed,SEED) \
	$(call option,--centres,CENTRES) $(call option,--kernel-width,KERNEL_WIDTH)

.PHONY: demo reproduce-landmine reproduce-mat reproduce-notam2 compare bench test test-slow lint

demo: $(call needs,experiments)
	@"$(PYTHON)" -m experiments.ssmtl.demo $(common)

reproduce-landmine: $(call needs,experiments)
	@"$(PYTHON)" -m experiments.ssmtl.landmine $(protocol)

reproduce-mat: OUT ?= results/mat
reproduce-mat: $(call needs,experiments)
	$(if $(MAT),,$(error Name the file: make reproduce-mat MAT=mines.mat))
	@"$(PYTHON)" -m experiments.ssmtl.landmine $(protocol) $(call option,--mat,MAT) \
		$(call option,--features-name,FEATURES_NAME) $(call option,--labels-name,LABELS_NAME)

test: $(call needs,test)
	"$(PYTHON)" -m pytest -n 2 --dist loadfile

test-slow: $(call needs,test)
	"$(PYTHON)" -m pytest -n 2 -m slow

lint: $(call needs,lint)
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -m mypy

$(VENV)/.has-%: pyproject.toml
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable '.[$*]'
	touch $@
