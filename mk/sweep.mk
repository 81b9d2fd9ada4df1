# The packages from PyPI and npm that tests/programs runs. Each has a folder of its own, which a
# case takes as its input.

SWEEP_FOLDER := $(BUILD)/sweep
SWEEP_SAMPLE := pypi/uv npm/pnpm
SWEEP_ALL := $(SWEEP_SAMPLE) pypi/ruff pypi/numpy npm/typescript npm/esbuild npm/yarn

uv.version := 0.14.0
ruff.version := 0.6.9
numpy.version := 2.1.3
pnpm.version := 10.34.10
typescript.version := 5.6.3
esbuild.version := 0.24.0
yarn.version := 1.22.22
ocsf-json-schema.version := 1.2.0

.PHONY: sweep-packages uv-package ocsf-schema
sweep-packages: $(patsubst %,$(SWEEP_FOLDER)/%/installed,$(if $(SAMPLE),$(SWEEP_SAMPLE),$(SWEEP_ALL)))

# The tests of network clients need this one.
uv-package: $(SWEEP_FOLDER)/pypi/uv/installed

# It carries OCSF's own export of the schema, which the audit feed's tests read.
ocsf-schema: $(SWEEP_FOLDER)/pypi/ocsf-json-schema/installed

$(SWEEP_FOLDER)/pypi/%/installed: mk/sweep.mk
	@rm -rf $(@D)
	PIP_ROOT_USER_ACTION=ignore $(PYTHON) -m pip install --target $(@D)/pypi --only-binary :all: \
		--no-compile --quiet --disable-pip-version-check $*==$($*.version)
	@touch $@

$(SWEEP_FOLDER)/npm/%/installed: mk/sweep.mk
	@mkdir -p $(@D)
	npm install --prefix $(@D)/npm --save-exact --no-package-lock --ignore-scripts --no-audit \
		--no-fund --loglevel=error $*@$($*.version)
	@touch $@
