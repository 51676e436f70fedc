GO ?= go
PYTHON ?= python3
# Downloaded tools and virtual environments.
TOOLS ?= $(CURDIR)/build
FUZZTIME ?= 10s
FUZZ_IN ?= .
FUZZ_MEMORY_KIB ?= 2097152

export CGO_ENABLED = 0
# These leave out what remap does not use: the parts of Google's SDK that serve gRPC, and Arrow's own JSON library.
TAGS = disable_grpc_modules,grpcnotrace,arrow_json_stdlib
# For tests and lint too, so that all share one build of each package. A debugger's tables take a seventh of its time.
SHARED_FLAGS = -trimpath -tags=$(TAGS) -gcflags=all=-dwarf=false
export GOFLAGS := $(filter-out $(SHARED_FLAGS) -tags=%,$(shell $(GO) env GOFLAGS)) $(SHARED_FLAGS)

# Python would compile its libraries again in each process.
unexport PYTHONDONTWRITEBYTECODE

# Tests keep their small files in memory where there is room, since syncing and deleting them on a disk takes a
# good part of their time. The soak, which is about syncing, stays on the disk.
QUICK_TMP ?= $(shell grep -qs ' /dev/shm .*noexec' /proc/mounts || df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 6e6 { print $$6 }')
IN_MEMORY = $(if $(QUICK_TMP),TMPDIR=$(QUICK_TMP))
PYTEST_FLAGS = -q -o tmp_path_retention_policy=failed

GOLANGCI_LINT_VERSION = 2.12.2
LANCE_CRATE_VERSION = 14.0.2
PYLANCE_VERSIONS = 15.0.0 14.0.2 13.0.0
# The last release that ignores the name of a manifest's writer. One test has it write after us.
OLD_PYLANCE_VERSION = 0.38.2

GOLANGCI_LINT = $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
# One for each checkout: cached findings name files by absolute path, and exclusions are matched against those files.
export GOLANGCI_LINT_CACHE = $(TOOLS)/lint-cache$(CURDIR)
venv = $(TOOLS)/pylance-$(1)
NEWEST_VENV = $(call venv,$(firstword $(PYLANCE_VERSIONS)))
OLD_VENV = $(TOOLS)/old-pylance-$(OLD_PYLANCE_VERSION)
CLOUD_PACKAGES = ./cloud ./cmd/remap ./cmd/rowmapgen
CORE_PACKAGES = $(filter-out $(CLOUD_PACKAGES),$(patsubst github.com/rowremap/remap%,.%,$(shell $(GO) list ./...)))
# The packages whose code depends on the processor.
KERNEL_USERS = ./simd ./counts ./rowmap ./sweep ./internal/mapfile ./internal/permfile \
	./internal/lance/lancefile ./internal/lance/rowset ./internal/lance/index/posting ./internal/lance/index/nearest

.PHONY: build install demo check test test-short test-cpu-paths test-race test-arm64 precompile interop interop-sample interop-needs soak
.PHONY: tools lint lint-plain lint-cloud lint-all generate fuzz fuzz-once
.PHONY: bench bench-large bench-once bench-indexes bench-recluster clean

build:
	$(GO) build -o bin/ ./cmd/...

install:
	$(GO) install ./cmd/...

DEMO_TABLE = build/demo/events.lance
demo: build
	@rm -rf build/demo && mkdir -p build/demo && cp -R testdata/tables/events15.lance $(DEMO_TABLE)
	bin/remap inspect $(DEMO_TABLE) --key user
	@echo
	bin/remap recluster $(DEMO_TABLE) --by user --target-rows 1000
	@echo
	bin/remap inspect $(DEMO_TABLE) --key user
	@echo
	bin/remap verify $(DEMO_TABLE) --deep

# The quick gate for each step. .ci/run is the complete one.
check: lint-plain
	GOGC=400 $(MAKE) --no-print-directory -j 2 -O test-short interop-sample lint

# Vetting, which would read all of the cloud SDKs, is left to lint.
GO_TEST = $(IN_MEMORY) $(GO) test -vet=off

# Here and below, ./job comes first since it takes longest, and would otherwise run alone at the end.
test:
	$(GO_TEST) ./job ./...

# The sweeps of injected faults take a sample of their steps.
test-short:
	$(GO_TEST) -short ./job ./...

# Postings are tested by the files that the tag selects, since the tag itself would rebuild Arrow.
test-cpu-paths:
	REMAP_EXPECT_KERNELS=go $(GO_TEST) -tags purego ./simd ./internal/lance/index/nearest
	cd internal/lance/index/posting && $(GO_TEST) $$($(GO) list -tags purego -f '{{join .GoFiles " "}} {{join .TestGoFiles " "}}')
	REMAP_EXPECT_KERNELS=go GODEBUG=cpu.avx2=off $(GO_TEST) -count=1 $(KERNEL_USERS)

# For checks that need a build of their own, much of which would go into optimizing Arrow.
PLAIN_ARROW = -gcflags='github.com/apache/arrow-go/...=-N -l -dwarf=false'

# Every test runs, but the fault sweeps take a sample of their steps unless RACE_FLAGS says otherwise, as it does every night.
RACE_FLAGS ?= -short -timeout 30m
# Without GORACE, each process that a test starts would wait a second before it exits.
test-race:
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 GOGC=400 $(GO_TEST) $(PLAIN_ARROW) -race $(RACE_FLAGS) ./job $(CORE_PACKAGES)

# Needs qemu-user. The command tests are left out, as they start arm64 processes of their own.
ARM64_PACKAGES = $(filter-out ./internal/cli,$(CORE_PACKAGES))
test-arm64:
	REMAP_EXPECT_KERNELS=neon GOARCH=arm64 GOGC=400 $(GO_TEST) $(PLAIN_ARROW) -exec qemu-aarch64 -timeout 30m -short ./job $(ARM64_PACKAGES)

# What those two compile, for when the cores would otherwise be idle.
precompile:
	CGO_ENABLED=1 GOGC=400 $(GO) build $(PLAIN_ARROW) -race ./job
	GOARCH=arm64 GOGC=400 $(GO) build $(PLAIN_ARROW) ./job

interop-needs: build $(OLD_VENV)/ready $(TOOLS)/lance-table-$(LANCE_CRATE_VERSION)
	$(GO) build -o bin/ ./interop/parity ./interop/codec

pytest_of = LANCE_PROTOS=$(TOOLS)/lance-table-$(LANCE_CRATE_VERSION) OLD_PYLANCE_PYTHON=$(OLD_VENV)/bin/python \
	$(IN_MEMORY) $(1)/bin/pytest $(PYTEST_FLAGS) -n 2 --dist worksteal $(wildcard interop/test_*.py)

interop: interop-needs $(foreach version,$(PYLANCE_VERSIONS),$(call venv,$(version))/ready)
	for version in $(PYLANCE_VERSIONS); do \
		echo "pylance $$version" && $(call pytest_of,$(call venv,$$version)) --own-cores || exit 1; \
	done

# One test in so many, on the newest pylance.
SAMPLE ?= 7
interop-sample: interop-needs $(NEWEST_VENV)/ready
	$(call pytest_of,$(NEWEST_VENV)) --sample $(SAMPLE)

# Needs strace. SOAK_OPERATIONS and SOAK_SEED choose the run of the soak, and KILLS how often remap is killed.
soak: build $(NEWEST_VENV)/ready
	$(NEWEST_VENV)/bin/pytest -q -n 2 interop/soak $(ARGS)

# Environments depend on these copies, which keep their dates when a fresh clone has the same requirements.
requirements = $(foreach folder,$(1),$(TOOLS)/$(folder)-requirements.txt)
$(call requirements,interop python release): $(TOOLS)/%-requirements.txt: %/requirements.txt
	@mkdir -p $(@D) && { cmp -s $< $@ || cp $< $@; }

$(call venv,%)/ready: $(call requirements,interop)
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q --disable-pip-version-check --no-compile pylance==$* -r interop/requirements.txt
	touch $@

$(OLD_VENV)/ready:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q --disable-pip-version-check --no-compile pylance==$(OLD_PYLANCE_VERSION)
	touch $@

# The published crate's .proto files, which the interop tests check ours against. Needs cargo.
$(TOOLS)/lance-table-$(LANCE_CRATE_VERSION):
	cargo info -q lance-table@$(LANCE_CRATE_VERSION) >/dev/null
	mkdir -p $(TOOLS)
	cp -rL $$(ls -d $${CARGO_HOME:-$$HOME/.cargo}/registry/src/*/$(@F)/protos | head -n 1) $@

# Installs a program from conda-forge where micromamba is at hand, since building it takes minutes: name, version, Go package.
install_tool = if command -v micromamba >/dev/null; then micromamba create -q -y -p $(@D:/bin=) --override-channels -c conda-forge $(1)=$(2); \
	else GOBIN=$(@D) $(GO) install $(3)@v$(2); fi

$(GOLANGCI_LINT):
	$(call install_tool,golangci-lint,$(GOLANGCI_LINT_VERSION),github.com/golangci/golangci-lint/v2/cmd/golangci-lint)

# Apart from lint, since the first run in a checkout takes minutes to analyse the cloud SDKs. It includes go vet's checks.
LINT_CLOUD = $(GOLANGCI_LINT) run --build-tags servers,$(TAGS) $(CLOUD_PACKAGES)
lint-cloud: $(GOLANGCI_LINT)
	$(LINT_CLOUD)

# One after the other even under make -j, since golangci-lint refuses to run beside itself.
lint-all: lint lint-python
	$(LINT_CLOUD)

lint-plain:
	cd tools && $(GO_TEST) ./plaincheck && $(GO) run ./plaincheck ..

lint: lint-plain lint-workflows $(GOLANGCI_LINT) $(NEWEST_VENV)/ready
	$(GO) vet -tags large,$(TAGS) $(CORE_PACKAGES)
	GOARCH=arm64 $(GO) vet $(PLAIN_ARROW) ./simd ./internal/lance/index/posting ./internal/lance/index/nearest
	$(GOLANGCI_LINT) run --build-tags large,$(TAGS) $(CORE_PACKAGES)
	cd tools && $(GOLANGCI_LINT) run ./...
	cd tools && $(GO_TEST) ./orcheck && $(GO) run ./orcheck .. ./...
	$(GO) mod tidy -diff
	mkdir -p $(TOOLS)/generated
	cd tools && $(GO) run ./protogen ../internal/lance/pb/proto $(TOOLS)/generated
	for file in internal/lance/pb/*.pb.go; do cmp $$file $(TOOLS)/generated/$$(basename $$file) || exit 1; done
	$(NEWEST_VENV)/bin/ruff check interop testdata examples
	$(NEWEST_VENV)/bin/ruff format --check interop testdata examples
	MYPYPATH=interop $(NEWEST_VENV)/bin/mypy --strict --ignore-missing-imports testdata/*.py examples bench/tables interop/cloud/proxy.py interop/cores.py

generate:
	cd tools && $(GO) run ./protogen ../internal/lance/pb/proto ../internal/lance/pb

# Each process may have FUZZ_MEMORY_KIB of data, so that a bomb is a failure.
# One target that fails does not keep the others from running.
fuzz_targets = $(sort $(shell grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' $(FUZZ_IN) | sed 's|/[^/]*:func |:|'))
fuzz_each = $(if $(fuzz_targets),,$(error $(FUZZ_IN) has no fuzz target)) ulimit -d $(FUZZ_MEMORY_KIB) && failed= && \
	for target in $(fuzz_targets); do \
		echo "$$target"; package=$${target%:*}; \
		( $(1) -test.run '^$$' -test.fuzz "^$${target\#*:}$$" -test.parallel 1 -test.fuzzminimizetime 20x ) || failed="$$failed $$target"; \
	done; [ -z "$$failed" ] || { echo "failed:$$failed"; exit 1; }

fuzz:
	@$(call fuzz_each,$(GO_TEST) $$package -fuzztime $(FUZZTIME))

# A count of inputs, so that a busy machine tries as many as an idle one. Cached inputs would count among them.
# So few gain little from guidance by coverage, which would take a build of its own and a link for each target.
# The seed is fixed, so that a change fails only for its own faults. `make fuzz` is what looks for new inputs.
FUZZ_ONCE = $(CURDIR)/build/fuzz-once
fuzz-once:
	@rm -rf $(FUZZ_ONCE)
	$(GO_TEST) -c -o $(FUZZ_ONCE)/ $(sort $(foreach target,$(fuzz_targets),$(firstword $(subst :, ,$(target)))))
	@$(call fuzz_each,cd $$package && GODEBUG=fuzzseed=1 $(IN_MEMORY) $(FUZZ_ONCE)/$${package##*/}.test -test.fuzztime 1000x -test.fuzzcachedir=$(FUZZ_ONCE)/cache)
	@rm -rf $(FUZZ_ONCE)

bench:
	$(GO) test -run '^$$' -bench . -benchtime 3s ./bench
	$(GO) test -run '^$$' -bench Sweep -benchtime 3s -tags purego ./bench

# Takes minutes, about 8 GiB of memory and 1.5 GB of temporary files.
bench-large:
	$(GO) test -run '^$$' -bench 'RandomOrder/50' -benchtime 3x -timeout 1h -tags large ./bench
	$(GO) test -run '^$$' -bench Billion -benchtime 1x -tags large ./bench

bench-once: build $(NEWEST_VENV)/ready
	$(GO_TEST) -run '^$$' -bench . -benchtime 1x ./bench ./simd ./internal/permfile ./internal/lance/index/nearest
	$(GO_TEST) -short -run '^$$' -bench . -benchtime 1x ./internal/sorting
	$(NEWEST_VENV)/bin/python bench/tables/indexes.py --scale 0.002 --turns 1 --only scalar search
	$(NEWEST_VENV)/bin/python bench/tables/recluster.py --scale 0.002 --turns 1 --only scalar_2m
	$(NEWEST_VENV)/bin/python bench/tables/sorting.py --scale 0.002 --turns 1 --only reads_synthetic_vectors speed_scalar
	$(NEWEST_VENV)/bin/python bench/tables/overwrite.py --scale 0.002 --turns 1
	$(NEWEST_VENV)/bin/python bench/tables/extend.py --scale 0.002 --turns 1 --only label_list
	$(NEWEST_VENV)/bin/python bench/tables/extend_vectors.py --scale 0.002 --turns 1 --only pq_128
	$(NEWEST_VENV)/bin/python bench/tables/split.py --scale 0.0001 --only scalar
	$(NEWEST_VENV)/bin/python bench/tables/blobs.py --scale 0.002 --turns 1 --only packed huge
	BASE_REMAP=$(CURDIR)/bin/remap $(NEWEST_VENV)/bin/python bench/tables/revisions.py --scale 0.002 --turns 1 --only scalar
	$(NEWEST_VENV)/bin/python bench/tables/scale.py --scale 0.01 --turns 1 --only shards

bench-indexes bench-recluster: bench-%: build $(NEWEST_VENV)/ready
	$(NEWEST_VENV)/bin/python bench/tables/$*.py $(ARGS)

clean:
	rm -rf bin build dist

include $(wildcard */*.mk)

# All that the checks download.
tools: $(foreach version,$(PYLANCE_VERSIONS),$(call venv,$(version))/ready) $(TOOLS)/lance-table-$(LANCE_CRATE_VERSION) \
	$(OLD_VENV)/ready $(GOLANGCI_LINT) $(ACTIONLINT) $(WEED) $(AZURITE) $(RAY_VENV)/ready $(RELEASE_VENV)/ready
