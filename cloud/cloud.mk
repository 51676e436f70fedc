SEAWEEDFS_VERSION = 4.18
# The S3 server of the tests. Set WEED to use a SeaweedFS that is already installed.
WEED ?= $(TOOLS)/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed
export WEED

$(TOOLS)/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed:
	@command -v micromamba >/dev/null || { echo "The S3 tests need SeaweedFS $(SEAWEEDFS_VERSION): install micromamba, or set WEED to the path of its weed program." >&2; exit 1; }
	micromamba create -q -y -p $(TOOLS)/seaweedfs-$(SEAWEEDFS_VERSION) --override-channels -c conda-forge seaweedfs=$(SEAWEEDFS_VERSION)
	touch $@
