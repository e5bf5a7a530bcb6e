GO ?= go
export GO

# Tests mostly wait on servers and time-outs, so more of them than cores run at once.
PARALLEL ?= 6
TESTFLAGS ?=
DURATION ?= 10m
SEED ?= 0

LINT_VERSION = v2.15.0
LINT = $(shell golangci-lint version --short 2>/dev/null | grep -qxF $(LINT_VERSION:v%=%) && echo golangci-lint || echo bin/golangci-lint-$(LINT_VERSION)/golangci-lint)

.PHONY: build demo test lint soak bench clean

build:
	CGO_ENABLED=0 $(GO) build -trimpath -o satchel .

demo: build
	@scripts/need postgresql
	./satchel demo

test:
	@scripts/need postgresql chromium pgbouncer faketime
	$(GO) test -count=1 -parallel $(PARALLEL) -timeout 30m $(TESTFLAGS) ./...

# SEED=0 picks a seed and prints it.
soak:
	@scripts/need postgresql
	$(GO) test ./e2e -count=1 -v -timeout 0 -run '^TestSoak$$' $(TESTFLAGS) -soak.duration $(DURATION) -soak.seed $(SEED)

# BENCH=CatchUp picks some; all of them take about an hour.
BENCH ?= .
bench:
	@scripts/need postgresql etcd redis-server
	cd bench && $(GO) test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 0 $(TESTFLAGS)

lint: $(filter bin/%,$(LINT))
	$(LINT) run ./...
	$(GO) vet ./...
	cd bench && $(if $(filter bin/%,$(LINT)),../)$(LINT) run ./... && $(GO) vet ./...

bin/golangci-lint-%/golangci-lint:
	GOBIN="$(abspath $(@D))" $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*

clean:
	rm -rf satchel bin dist
