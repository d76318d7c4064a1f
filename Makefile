SHELL := /bin/bash
export PATH := $(CURDIR)/bin:$(PATH):/usr/sbin:/sbin
DATA_DIR ?= /var/lib/hearth
AS_ROOT := scripts/as-root
GO := scripts/go

.PHONY: build setup run test test-firecracker lint bench

build:
	scripts/setup go
	CGO_ENABLED=0 $(GO) build -trimpath -buildvcs=false -ldflags='-s -w' -o bin/ ./cmd/...

setup:
	scripts/setup packages go gvisor firecracker

run: setup build
	$(AS_ROOT) bin/hearth up --data-dir '$(DATA_DIR)' --demo

test: setup build
	scripts/setup fixtures
	$(GO) build -race -buildvcs=false -o bin/hearth-race ./cmd/hearth
	$(GO) test -exec '$(CURDIR)/$(AS_ROOT)' -race -count=1 -p 1 -timeout 30m $(TEST_FLAGS) ./...

test-firecracker: setup build
	scripts/setup fixtures
	CGO_ENABLED=0 $(GO) test -c -trimpath -vet=off -buildvcs=false -o bin/e2e.test ./test/e2e
	$(AS_ROOT) test/firecracker/run $(TEST_FLAGS)

lint:
	scripts/setup go linters
	$(GO) vet ./...
	scripts/go --run golangci-lint run
	shellcheck -x $$(git grep -lE '^#!/(usr/)?bin/(env )?(ba)?sh')

bench: setup build
	$(AS_ROOT) scripts/bench $(BENCH_FLAGS)
