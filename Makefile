# Every target does its own set-up on Debian or Ubuntu, and says what it installs. See docs/testing.md.

.DEFAULT_GOAL := build
# The set-up steps share apt's lock, and the lab wants the CPU to itself.
.NOTPARALLEL:

TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/lund/tools
GOLANGCI_LINT := $(TOOLS)/v2.15.0/golangci-lint
NFPM := $(TOOLS)/v2.48.0/nfpm
PROMTOOL := $(or $(shell command -v promtool),$(TOOLS)/prometheus/usr/bin/promtool)
NEED := contrib/lab/need.sh

include packaging/packaging.mk
include contrib/lab/released.mk

.PHONY: check lint vet test test-unit test-core test-lab test-mpathconf test-kubernetes check-kubernetes test-cluster-core test-cluster bench bench-failover soak demo lab clean
.PHONY: lint-package lint-kubernetes-package test-alerts fuzz need-linters need-bus need-lab need-cluster

# The inner loop: seconds.
check: vet need-bus
	go test ./...

test: lint vet test-unit test-alerts lint-package test-core

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run
	cd contrib/bench && $(GOLANGCI_LINT) run

vet:
	go vet -tags lab,kubernetes,manual,soak ./...
	cd contrib/bench && go vet ./...

# The race detector makes the seeded interleavings ten times slower, so it sees only a few.
test-unit: need-bus
	@$(NEED) gcc libc6-dev
	CGO_ENABLED=1 go test -race -timeout 30m -skip Interleaving ./...
	CGO_ENABLED=1 go test -race -run NoInterleaving ./daemon/engine -seeds=6
	go test -run Interleaving ./daemon/engine
	cd contrib/bench && go test ./...

# FUZZTIME is for each fuzzer. The unit tests run only their seeds.
FUZZTIME ?= 30s
fuzz:
	grep -rHo --include '*_test.go' '^func Fuzz[A-Za-z]*' daemon | while IFS=': ' read -r file _ name; do \
		go test "./$${file%/*}" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) || exit; \
	done

test-alerts: $(PROMTOOL)
	$(PROMTOOL) check rules contrib/monitoring/alerts.yml
	$(PROMTOOL) test rules contrib/monitoring/alerts_test.yml

# $(call lint_package,NAME)
define lint_package
	lintian --display-info --pedantic --fail-on error,warning,info,pedantic '$(DIST)'/$(1)_*.deb
	rpmlint --strict --config packaging/lint/rpmlint.toml '$(DIST)'/$(1)-[0-9]*.rpm
endef

lint-package: package-lund need-linters
	$(call lint_package,lund)

lint-kubernetes-package: package-kubernetes need-linters
	$(call lint_package,lund-kubernetes)

# All scenarios take hours under emulation, so CI runs those that a directory's core.txt names.
# $(call test_core,DIRECTORY,TAG)
define test_core
	@for name in $$(cat $(1)/core.txt); do \
		grep -qs "^func $$name(" $(1)/*.go || { echo "$(1)/core.txt: there is no $$name" >&2; exit 1; }; \
	done
	go test -tags $(2) -v -count 1 -timeout 60m -run "^($$(paste -sd '|' $(1)/core.txt))$$" ./$(1)
endef

test-core: package-lund package-released need-lab
	$(call test_core,contrib/lab/scenarios,lab)

# RUN=regex chooses tests, and SHARD=2/4 the second of four parts of them. With -p 1 each line is printed as it comes.
SHARD ?= 1/1
test-lab: package-lund package-released need-lab
	others=$$(go run ./contrib/lab/shard '$(SHARD)' ./contrib/lab/...) && \
		go test -tags lab -v -p 1 -count 1 -timeout 3h -run '$(value RUN)' -skip "$$others" ./contrib/lab/...

# The scenarios of a volume's everyday life, on guests with Red Hat's usual multipath.conf.
EVERYDAY := $(patsubst %,contrib/lab/scenarios/%_test.go,attach repair resize detach)
test-mpathconf: package-lund need-lab
	LUND_LAB_MULTIPATH=mpathconf go test -tags lab -v -count 1 -timeout 60m ./contrib/lab/scenarios \
		-run "^($$(sed -n 's/^func \(Test[A-Za-z0-9]*\)(.*/\1/p' $(EVERYDAY) | paste -sd '|'))$$"

test-kubernetes: check-kubernetes lint-kubernetes-package test-cluster-core

# contrib/kubernetes is a module of its own, which the targets above do not see.
check-kubernetes: $(GOLANGCI_LINT) need-bus
	$(IN_KUBERNETES) go vet ./...
	$(IN_KUBERNETES) $(GOLANGCI_LINT) run
	$(IN_KUBERNETES) go test ./...

test-cluster-core: need-cluster
	$(call test_core,contrib/lab/kubernetes,kubernetes)

test-cluster: need-cluster
	go test -tags kubernetes -v -count 1 -timeout 60m -run '$(value RUN)' ./contrib/lab/kubernetes

# RUN=regex chooses benchmarks. contrib/bench is a module of its own, which keeps the peers out of lund's.
bench: package-lund need-lab
	@grep -ho '^func Benchmark[A-Za-z]*' daemon/engine/*.go contrib/bench/*.go | cut -d' ' -f2 | grep -qE -- '$(firstword $(subst /, ,$(value RUN)))' || \
		{ echo 'RUN matches no benchmark. docs/testing.md lists them.' >&2; exit 1; }
	go test -run '^$$' -bench '$(or $(value RUN),.)' -benchtime 1x ./daemon/engine
	cd contrib/bench && CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go build -ldflags -s -o ../../build/ ./contender
	cd contrib/bench && go test -timeout 3h -run '^$$' -bench '$(or $(value RUN),.)' -benchtime 1x . $(FLAGS)

soak: package-lund need-lab
	go test -tags soak -v -count 1 -timeout 3h ./contrib/lab/soak $(FLAGS)

bench-failover: need-cluster
	go test -tags kubernetes -v -timeout 60m -run '^$$' -bench Failover -benchtime 2x ./contrib/lab/kubernetes

demo: package-lund need-lab
	go run ./contrib/lab/labctl demo

lab: package-lund need-lab
	go run ./contrib/lab/labctl shell

# The tools and the lab's image stay in the user's cache directory.
clean:
	rm -rf build dist

need-bus:
	@$(NEED) dbus-daemon

need-linters:
	@$(NEED) lintian rpmlint rpm

need-lab:
	@$(NEED) mmdebstrap debian-archive-keyring gpg e2fsprogs xz-utils

need-cluster: packages need-lab
	@$(NEED) socat
	$(IN_KUBERNETES) go build -ldflags -s -o ../../build/ ./sanity

# A tool's version is the name of its directory.
$(GOLANGCI_LINT): TOOL_PACKAGE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(NFPM): TOOL_PACKAGE := github.com/goreleaser/nfpm/v2/cmd/nfpm
$(GOLANGCI_LINT) $(NFPM):
	@echo "Installing $(@F) $(notdir $(@D)) in $(@D)" >&2
	GOBIN=$(@D) CGO_ENABLED=0 GOOS= GOARCH= go install $(TOOL_PACKAGE)@$(notdir $(@D))

# Unpacked and not installed, since Debian's package would start a server.
$(TOOLS)/prometheus/usr/bin/promtool: | need-linters
	@echo "Unpacking Debian's prometheus in $(TOOLS)/prometheus" >&2
	mkdir -p $(TOOLS)/prometheus
	cd $(TOOLS)/prometheus && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb . && rm prometheus_*.deb
