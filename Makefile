GO ?= go
export GO

# Tests mostly wait on servers and time-outs, so more of them than cores run at once.
PARALLEL ?= 6
TESTFLAGS ?=
DURATION ?= 10m
SEED ?= 0
FAULTS ?= 0

LINT_VERSION = v2.15.0
LINT = $(shell golangci-lint version --short 2>/dev/null | grep -qxF $(LINT_VERSION:v%=%) && echo golangci-lint || echo bin/golangci-lint-$(LINT_VERSION)/golangci-lint)

VERSION ?= $(shell packaging/version)
COMMIT ?= $(shell git describe --always --dirty --abbrev=12 --exclude '*' 2>/dev/null || echo unknown)
STAMP = -X main.version=$(VERSION) -X main.commit=$(COMMIT)

PREFIX ?= /usr/local
SYSTEM = $(shell uname -s)
SHARE = $(DESTDIR)$(PREFIX)/share
# The packages' Maintainer field.
MAINTAINER ?= Satchel
TARGETS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
NFPM = bin/nfpm-v2.48.0/nfpm
GOVULNCHECK = golang.org/x/vuln/cmd/govulncheck@v1.10.0

.PHONY: install install-manual dist vuln fixture build demo test test-server test-netns test-patroni test-unit lint soak bench clean

# `build` always runs Go. `satchel` does so only after a change, so that
# `make && sudo make install` works where root has no Go.
build satchel:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags '$(STAMP)' -o satchel .
satchel: go.mod main.go $(shell find applier capture gossip internal lock node store -type f)

install: satchel install-manual
	umask 022 && mkdir -p "$(DESTDIR)$(PREFIX)/bin" && mkdir -p "$(SHARE)" && cd "$(SHARE)" && \
		mkdir -p man/man1 bash-completion/completions zsh/site-functions fish/vendor_completions.d
	install -m 755 satchel "$(DESTDIR)$(PREFIX)/bin"
	umask 022 && ./satchel man | gzip -9n >"$(SHARE)/man/man1/satchel.1.gz"
	umask 022 && ./satchel completion bash >"$(SHARE)/bash-completion/completions/satchel"
	umask 022 && ./satchel completion zsh >"$(SHARE)/zsh/site-functions/_satchel"
	umask 022 && ./satchel completion fish >"$(SHARE)/fish/vendor_completions.d/satchel.fish"
ifeq ($(SYSTEM),Linux)
	umask 022 && mkdir -p "$(DESTDIR)$(PREFIX)/lib/systemd/system" && \
		sed 's|=/usr/bin/satchel|=$(PREFIX)/bin/satchel|' packaging/satchel.service >"$(DESTDIR)$(PREFIX)/lib/systemd/system/satchel.service"
endif

# The files keep their folders, so that the links between them work.
MANUAL = README.md CHANGELOG.md CONTRIBUTING.md config.example.toml packaging/alerts.yml $(wildcard docs/*.*)
install-manual:
	umask 022 && mkdir -p "$(SHARE)/doc/satchel/docs" "$(SHARE)/doc/satchel/packaging"
	for file in $(MANUAL); do install -m 644 $$file "$(SHARE)/doc/satchel/$$file" || exit; done

dist: build $(NFPM)
	MAKE='$(MAKE)' NFPM=$(NFPM) TARGETS='$(TARGETS)' VERSION='$(VERSION)' STAMP='$(STAMP)' MAINTAINER='$(MAINTAINER)' packaging/dist

bin/nfpm-%/nfpm:
	GOBIN="$(abspath $(@D))" $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$*

vuln:
	$(GO) run $(GOVULNCHECK) ./...

demo: build
	@scripts/need postgresql
	./satchel demo

test:
	@scripts/need postgresql chromium pgbouncer faketime
	$(GO) test -count=1 -parallel $(PARALLEL) -timeout 30m $(TESTFLAGS) ./...

# What is worth running again on another version of PostgreSQL: the packages that hold SQL, and the end-to-end
# tests whose names say that they depend on the server. A test that branches on the version must be among them.
SERVER = ./applier/... ./node ./internal/replication/... ./internal/admin/plan ./internal/admin/preflight ./internal/platform/pg
CATALOG = Schema(Migrations|Property|AtThe|Blocked|Leaves)|Unannounced|Generated|Virtual|Column|Partition(s|ed|That|Of|Is)[A-Z]|Unlogged|Swap|Guard|Extensions|Remedies
DECODING = Slot|Publication|Failover(Of|Loses|Frees)|SynchronousStandby|StoppingServer|CannotBeSent|Maintenance
BACKUPS = Dump|Upgrade|ReleaseFixtures|RestoredInPlace
ROWS = Cases|Bulk|ValuesSurvive|CopiesMeet|ACopyInto|RowsCompare|Verify|WideTables|Projection(Follows|IsHarmless)|RandomProjections
KEYS = Keys(Actions|Cascade|Delete(Agrees|WithThe)|InCopies|Local|OfTriggers|Restrict|Use|ThatTheOrigin)
LOCKS = Lock(Ends|Arguments|OutlastsASavepoint|WaiterLeaves|WithoutItsNode)|DeadlockThrough
ADMIN = Superuser|Owners|TestCheck|ConfigFix|PrimaryMoves|RemoveLeaves|Soak
test-server:
	@scripts/need postgresql
	$(GO) test -count=1 -parallel $(PARALLEL) -timeout 30m $(TESTFLAGS) $(SERVER)
	$(GO) test -count=1 -parallel $(PARALLEL) -timeout 30m -run '$(CATALOG)|$(DECODING)|$(BACKUPS)|$(ROWS)|$(KEYS)|$(LOCKS)|$(ADMIN)' $(TESTFLAGS) ./e2e

# Sites behind NAT and firewalls, in network namespaces. It needs Linux and root.
test-netns:
	@scripts/need postgresql ip nft unshare nsenter
	$(GO) test -count=1 -tags netns -timeout 10m -run '^TestNetns' $(TESTFLAGS) ./e2e

# Failovers under a real Patroni and etcd, with the manual's settings.
test-patroni:
	@scripts/need postgresql patroni etcd
	$(GO) test -count=1 -tags patroni -timeout 10m -run '^TestPatroni$$' $(TESTFLAGS) ./e2e

# The packages whose tests need no server and no other program.
UNIT = $(addprefix ./applier/,batch progress receive retry sqlgen table tablesync) ./capture ./store ./lock ./lock/home ./lock/ledger ./lock/quorum ./lock/release \
	./internal/model/... ./internal/admin/config $(addprefix ./internal/replication/,ddlsync digest guest mover publisher safedelete saved)
test-unit:
	$(GO) test -count=1 $(TESTFLAGS) $(UNIT)

# SEED=0 picks a seed and prints it. With FAULTS, it goes on until there have been that many.
soak:
	@scripts/need postgresql
	$(GO) test ./e2e -count=1 -v -timeout 0 -run '^TestSoak$$' $(TESTFLAGS) -soak.duration $(DURATION) -soak.faults $(FAULTS) -soak.seed $(SEED)

# Saves what this tree writes as e2e/testdata/release/$(NAME).zip, for later releases to open.
fixture:
	$(if $(NAME),,$(error name the fixture, as in: make fixture NAME=v1))
	$(GO) test ./e2e -count=1 -run '^TestReleaseFixtures$$' -release.save $(NAME)

# BENCH=CatchUp picks some; all of them take about an hour and a half.
BENCH ?= .
bench:
	@scripts/need postgresql etcd redis-server
	cd bench && $(GO) test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 0 $(TESTFLAGS)

lint: $(filter bin/%,$(LINT))
	$(LINT) run --build-tags netns,patroni ./...
	$(GO) vet -tags netns,patroni ./...
	cd bench && $(if $(filter bin/%,$(LINT)),../)$(LINT) run ./... && $(GO) vet ./...

bin/golangci-lint-%/golangci-lint:
	GOBIN="$(abspath $(@D))" $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*

clean:
	rm -rf satchel bin dist
