# Included by the Makefile, whose variables it uses.

LANCEDB_VERSION = 0.42.1
LANCEDB_VENV = $(TOOLS)/lancedb-$(LANCEDB_VERSION)

.PHONY: bench-maintain bench-maintain-once

$(LANCEDB_VENV)/ready:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q --disable-pip-version-check --no-compile lancedb==$(LANCEDB_VERSION)
	touch $@

# Needs Linux and 5 GB of temporary files. To publish the chart, copy it to docs/.
bench-maintain: build $(NEWEST_VENV)/ready $(LANCEDB_VENV)/ready $(FLIGHTS)
	mkdir -p build
	PYTHONPATH=interop:$(FLIGHTS) LANCEDB_PYTHON=$(LANCEDB_VENV)/bin/python MAINTAIN_CHART=build/maintain.svg \
		$(NEWEST_VENV)/bin/python bench/tables/maintain.py $(ARGS)

bench-once: bench-maintain-once
bench-maintain-once: build $(NEWEST_VENV)/ready
	PYTHONPATH=interop $(NEWEST_VENV)/bin/python bench/tables/maintain.py --scale 0.002 --turns 1 --only changing idle
