SEAWEEDFS_VERSION = 4.18
# The S3 server of the tests. Set WEED to use a SeaweedFS that is already installed.
WEED ?= $(TOOLS)/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed
export WEED

$(TOOLS)/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed:
	@command -v micromamba >/dev/null || { echo "The S3 tests need SeaweedFS $(SEAWEEDFS_VERSION): install micromamba, or set WEED to the path of its weed program." >&2; exit 1; }
	micromamba create -q -y -p $(TOOLS)/seaweedfs-$(SEAWEEDFS_VERSION) --override-channels -c conda-forge seaweedfs=$(SEAWEEDFS_VERSION)
	touch $@

# A second S3 server, for the benchmark.
MINIO_VERSION = 2025.01.20.14.49.07
MINIO ?= $(TOOLS)/minio-$(MINIO_VERSION)/bin/minio
export MINIO

$(TOOLS)/minio-$(MINIO_VERSION)/bin/minio:
	micromamba create -q -y -p $(TOOLS)/minio-$(MINIO_VERSION) --override-channels -c conda-forge minio-server=$(MINIO_VERSION)
	touch $@

AZURITE_VERSION = 3.35.0
AZURITE ?= $(TOOLS)/azurite-$(AZURITE_VERSION)/node_modules/.bin/azurite-blob
export AZURITE

$(TOOLS)/azurite-$(AZURITE_VERSION)/node_modules/.bin/azurite-blob:
	@command -v npm >/dev/null || { echo "The Azure tests need Azurite $(AZURITE_VERSION): install npm, or set AZURITE to the path of its azurite-blob program." >&2; exit 1; }
	npm install --silent --prefix $(TOOLS)/azurite-$(AZURITE_VERSION) --no-audit --no-fund --no-update-notifier --ignore-scripts azurite@$(AZURITE_VERSION)
	touch $@

FAKE_GCS_VERSION = v1.56.1
FAKE_GCS ?= $(TOOLS)/fake-gcs-server-$(FAKE_GCS_VERSION)/fake-gcs-server
export FAKE_GCS

$(TOOLS)/fake-gcs-server-$(FAKE_GCS_VERSION)/fake-gcs-server:
	GOBIN=$(@D) $(GO) install github.com/fsouza/fake-gcs-server@$(FAKE_GCS_VERSION)

.PHONY: cloud-tests interop-cloud interop-gcs bench-storage

cloud-tests: build $(NEWEST_VENV)/ready
	$(GO_TEST) -c -tags servers,$(TAGS) -o bin/cloud.test ./cloud

interop-cloud: cloud-tests $(WEED) $(AZURITE)
	$(NEWEST_VENV)/bin/pytest -q -n 2 --dist loadgroup interop/cloud -k 'not gcs'

# Apart from the others, since the emulator takes minutes to build.
interop-gcs: cloud-tests $(FAKE_GCS)
	$(NEWEST_VENV)/bin/pytest -q interop/cloud -k gcs

# bench/maintain.mk is read before WEED is set.
bench-maintain: $(WEED)

bench-storage: build $(NEWEST_VENV)/ready $(WEED) $(MINIO)
	PYTHONPATH=interop $(NEWEST_VENV)/bin/python bench/tables/storage.py $(ARGS)
