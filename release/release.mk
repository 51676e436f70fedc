# Included by the Makefile, whose variables it uses.

PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
HOST_PLATFORM = $(shell $(GO) env GOHOSTOS)-$(shell $(GO) env GOHOSTARCH)
HOST_DIST = $(CURDIR)/build/host-dist
RELEASE_VENV = $(TOOLS)/release

.PHONY: dist host-dist check-install check-api

$(RELEASE_VENV)/ready: $(call requirements,release)
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q --disable-pip-version-check --no-compile -r $<
	touch $@

dist: $(RELEASE_VENV)/ready
	rm -rf dist
	GO=$(GO) $(RELEASE_VENV)/bin/python release/dist.py dist $(PLATFORMS)

# Two checks need it, so that of an unchanged commit is kept.
host-dist: $(RELEASE_VENV)/ready
	@changes=$$(git status --porcelain) && stamp=$(HOST_DIST)/$$(git rev-parse HEAD)$${changes:+-modified} && \
	if [ -n "$$changes" ] || [ ! -e $$stamp ]; then \
		rm -rf $(HOST_DIST) && GO=$(GO) $(RELEASE_VENV)/bin/python release/dist.py $(HOST_DIST) $(HOST_PLATFORM) && touch $$stamp; \
	fi

# Needs git, bash and zsh.
check-install: host-dist $(NEWEST_VENV)/ready
	GO=$(GO) REMAP_DIST=$(HOST_DIST) $(NEWEST_VENV)/bin/pytest -q -n 2 --dist loadfile release

check-api:
	cd tools && $(GO_TEST) ./apicheck && $(GO) run ./apicheck .. ../release/released-commit
