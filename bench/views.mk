# Included by the Makefile, whose variables it uses.

.PHONY: bench-views bench-views-once

# Needs Linux and 6 GB of temporary files.
bench-views: build $(NEWEST_VENV)/ready
	$(NEWEST_VENV)/bin/python bench/tables/views.py $(ARGS)

bench-once: bench-views-once
bench-views-once: build $(NEWEST_VENV)/ready
	$(NEWEST_VENV)/bin/python bench/tables/views.py --scale 0.002 --turns 1

# make test fails a sample of these steps.
.PHONY: test-view-faults
test-view-faults:
	$(GO_TEST) ./job -run 'EveryStorageStep/view' -args -every-view-step
