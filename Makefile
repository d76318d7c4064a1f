SHELL := /bin/bash
export PATH := $(CURDIR)/bin:$(PATH):/usr/sbin:/sbin
export VERSION ?= 0.1.0
CLI_PLATFORMS ?= darwin/amd64 darwin/arm64 linux/amd64 linux/arm64 windows/amd64 windows/arm64
DATA_DIR ?= /var/lib/hearth
DURATION ?= 10m
SEED ?= 0
RELEASES ?= $(shell grep -E '^[0-9a-f]{40}' test/compat/releases)
AS_ROOT := scripts/as-root
GO := scripts/go
# The compiler is faster if it collects its garbage less often.
GO_BUILD := GOGC=400 GOMEMLIMIT=1GiB $(GO) build -buildvcs=false
IN_PARALLEL := --no-print-directory --silent --jobs 2
JS_LINT = env PATH="$(CURDIR)/bin/js-linters/bin:$(CURDIR)/bin/js-linters/node_modules/.bin:$$PATH"
GENERATE = set -o pipefail; CGO_ENABLED=0 $(GO) run -trimpath -buildvcs=false ./sdk/generate/openapi | \
	$(JS_LINT) python3 -B sdk/generate/generate.py
CLIENTS_TEST = CGO_ENABLED=0 $(GO) test -tags clients -trimpath -buildvcs=false -vet=off
# Compression is some ten times slower under the race detector, and none of it is Hearth's code.
RACE := -race -gcflags='github.com/klauspost/compress/...=-race=false' -gcflags='compress/...=-race=false'
# By default a program with the race detector sleeps for a second before it exits.
GO_TEST = GORACE=atexit_sleep_ms=0 $(GO) test $(RACE) -vet=off -count=1 -timeout 60m -exec '$(CURDIR)/$(AS_ROOT)'
# A suite waits for about half of its time.
TEST_JOBS ?= $(shell echo $$((2 * $$(nproc))))
# An emulated host takes a core and 4 GiB.
HEARTH_TEST_HOSTS ?= $(shell echo $$(($$(nproc) < 4 ? $$(nproc) : 4)))
FIRECRACKER_DISK = $(AS_ROOT) test/firecracker/make-disk
FIRECRACKER_TEST = CGO_ENABLED=0 $(GO) test -trimpath -buildvcs=false -vet=off -count=1 -v -timeout 4h \
	-p $(HEARTH_TEST_HOSTS) -exec '$(CURDIR)/$(AS_ROOT) $(CURDIR)/test/firecracker/run'
COMPAT_TEST = CGO_ENABLED=0 $(GO) test -tags compat -trimpath -buildvcs=false -vet=off -count=1 -timeout 30m

.PHONY: build-releases test-compat test-compat-firecracker bench-compare
.PHONY: bench-starts bench-images bench-snapshots bench-steps bench-loading bench-overload bench-browser
.PHONY: test-faults test-firecracker test-firecracker-short test-fleet-firecracker
.PHONY: build build-race build-failpoints setup run test test-e2b test-fleet lint bench bench-database dist

CONSOLE := internal/control/console/pages/built/index.html

console/node_modules/.package-lock.json: console/package-lock.json
	scripts/setup npm
	npm ci --silent --prefix console

$(CONSOLE): console/node_modules/.package-lock.json console/build.mjs $(shell find console/src sdk/typescript/src)
	npm run --silent --prefix console build

build: $(CONSOLE)
	scripts/setup go
	CGO_ENABLED=0 $(GO_BUILD) -trimpath -ldflags='-s -w' -ldflags="./cmd/hearth=-s -w $$(scripts/stamp)" \
		-o bin/ ./cmd/hearth ./cmd/hearth-guest

build-race: setup build
	scripts/setup fixtures
	$(GO_BUILD) $(RACE) -tags failpoints -o bin/hearth-race ./cmd/hearth

build-failpoints: build
	CGO_ENABLED=0 $(GO_BUILD) -tags failpoints -trimpath -o bin/hearth-failpoints ./cmd/hearth

setup:
	scripts/setup packages go
	@$(MAKE) $(IN_PARALLEL) runtimes $(CONSOLE)

# Installing packages and building an image keep only one core busy. gVisor compiles on what they leave.
.PHONY: runtimes base-image
runtimes:
	nice -n 19 scripts/setup gvisor firecracker

# A node builds what is still missing when it starts, and reports a failure then.
base-image: build
	$(AS_ROOT) bin/hearth prefetch >/dev/null || true

run:
	scripts/setup packages go
	@$(MAKE) $(IN_PARALLEL) runtimes base-image
	$(AS_ROOT) bin/hearth up --data-dir '$(DATA_DIR)' --demo

# The longest packages come first, so that none runs alone at the end.
test: build-race
	$(GO_TEST) -p $(TEST_JOBS) $(TEST_FLAGS) ./test/e2e/... ./store ./...

test-faults: build-race
	$(GO_TEST) -timeout 0 -v -run '^TestFaults$$' $(TEST_FLAGS) ./test/e2e/faults \
		-args -test.duration=$(DURATION) -test.seed=$(SEED)

test-e2b: build-race
	scripts/setup sdks
	$(AS_ROOT) bin/hearth prefetch code-interpreter-v1 >/dev/null
	$(GO_TEST) -tags e2b $(TEST_FLAGS) ./test/e2e/e2b

.PHONY: generate install-sdks test-clients test-clients-firecracker bench-clients
generate:
	scripts/setup go linters
	$(GENERATE)
	CGO_ENABLED=0 $(GO) generate ./internal/hostrpc/rpc

install-sdks: setup build
	scripts/setup linters
	$(GENERATE) --check
	test/clients/install

test-clients: install-sdks
	scripts/setup clients
	$(CLIENTS_TEST) -exec '$(CURDIR)/$(AS_ROOT)' -count=1 -timeout 30m -run '^TestClients' $(TEST_FLAGS) ./test/e2e/clients

test-clients-firecracker: install-sdks
	scripts/setup fixtures
	$(FIRECRACKER_DISK) installed python-libraries
	$(FIRECRACKER_TEST) -tags clients -run '^TestClients(Python|MCP|SSH)' $(TEST_FLAGS) ./test/e2e/clients

bench-clients: install-sdks
	$(CLIENTS_TEST) -exec '$(CURDIR)/$(AS_ROOT)' -count=1 -v -run '^TestOverheadOfClients$$' ./test/e2e/clients

.PHONY: test-evals bench-evals
test-evals bench-evals: install-sdks
	scripts/setup fixtures clients harbor compose
	CGO_ENABLED=0 $(GO) test -tags evals -trimpath -buildvcs=false -vet=off -exec '$(CURDIR)/$(AS_ROOT)' -count=1 -v \
		-timeout 2h $(if $(filter bench-%,$@),-run,-skip) '^TestBench' ./test/e2e/evals $(TEST_FLAGS)

.PHONY: test-console
test-console: build-race
	scripts/setup browser
	$(GO_TEST) -tags console ./test/e2e/console $(TEST_FLAGS)

.PHONY: test-browser test-browser-firecracker
test-browser: install-sdks build-race
	scripts/setup playwright
	$(GO_TEST) -tags browser,clients $(TEST_FLAGS) ./test/e2e/browser

test-browser-firecracker: setup build
	scripts/setup fixtures
	$(AS_ROOT) env TEMPLATES=browser test/firecracker/make-disk
	$(FIRECRACKER_TEST) -tags browser $(TEST_FLAGS) ./test/e2e/browser

.PHONY: test-dockerfiles
test-dockerfiles: build-race
	scripts/setup corpus
	$(GO_TEST) -tags corpus -run TestCorpus $(TEST_FLAGS) ./test/e2e/images

test-fleet: build-race
	scripts/setup fleet
	$(GO_TEST) -tags fleet $(TEST_FLAGS) ./test/e2e/fleet

test-firecracker: setup build-failpoints
	scripts/setup fixtures sdks
	$(FIRECRACKER_DISK) sdks hearth-failpoints
	$(FIRECRACKER_TEST) -tags firecracker,e2b ./test/e2e/... $(TEST_FLAGS)

test-firecracker-short:
	$(MAKE) test-firecracker TEST_FLAGS='-run "^($(shell paste -sd'|' test/firecracker/short.txt))\b" $(TEST_FLAGS)'

test-fleet-firecracker: setup build
	scripts/setup fixtures sdks fleet
	$(FIRECRACKER_DISK) sdks fleet/weed
	$(FIRECRACKER_TEST) -tags fleet -run TestFleetSurvivesFaults $(TEST_FLAGS) ./test/e2e/fleet

build-releases: setup build
	scripts/build-releases

test-compat: build-releases
	scripts/setup fixtures compat
	$(COMPAT_TEST) $(TEST_FLAGS) ./test/compat/goapi
	$(COMPAT_TEST) -exec '$(CURDIR)/$(AS_ROOT)' $(TEST_FLAGS) ./test/compat

test-compat-firecracker: build-releases
	scripts/setup fixtures
	$(FIRECRACKER_DISK) bin/releases/*
	$(FIRECRACKER_TEST) -tags compat -run TestUpgrade $(TEST_FLAGS) ./test/compat

bench-compare: build-releases
	for release in $(RELEASES); do $(AS_ROOT) scripts/bench-compare $$release $(BENCH_FLAGS) || exit; done

.PHONY: bench-credentials bench-packages
bench-starts bench-images bench-snapshots bench-steps bench-loading bench-overload bench-browser \
		bench-credentials bench-packages: build-releases
	scripts/setup fixtures
	CGO_ENABLED=0 $(GO) test -exec '$(CURDIR)/$(AS_ROOT)' -trimpath -tags bench -count=1 -timeout 30m -v \
		-run '(?i)^TestBench$(@:bench-%=%)' ./test/e2e/bench

.PHONY: test-deploy bench-report
test-deploy: build-releases
	scripts/setup fixtures fleet deploy emulator
	$(AS_ROOT) test/deploy/run $(TEST_FLAGS)

bench-report: setup build
	$(AS_ROOT) scripts/bench-report $(BENCH_FLAGS)

lint: console/node_modules/.package-lock.json
	scripts/setup go linters sdks
	$(GO) --run golangci-lint run
	! $(GO) --run gofmt -l tools/gvisor | grep .
	shellcheck -x $$(git grep -lE '^#!/(usr/)?bin/(env )?(ba)?sh' -- ':!*.txtar')
	bin/linters/bin/ruff check --no-cache
	PYTHONPATH=bin/linters:bin/python-libraries python3 -m mypy
	$(JS_LINT) biome ci --error-on-warnings
	$(JS_LINT) tsc
	$(JS_LINT) tsc --project console
	bin/linters/bin/actionlint

bench: setup build
	$(AS_ROOT) scripts/bench $(BENCH_FLAGS)

.PHONY: bench-everyday
bench-everyday: install-sdks
	scripts/setup sdks docker
	$(AS_ROOT) scripts/bench-everyday $(BENCH_FLAGS)

bench-database: build
	CGO_ENABLED=0 $(GO) test -exec '$(CURDIR)/$(AS_ROOT)' -trimpath -tags bench -p 1 -count=1 -v \
		-run '^TestBenchFleet$$' -bench . -benchtime 1x ./internal/control/relay ./store

dist: setup build
	scripts/dist
	scripts/dist-cli $(CLI_PLATFORMS)
	scripts/setup linters
	scripts/dist-sdks dist
