# Needs only Go and make. Tests that need a server skip without one; .ci/run starts them all.

MODULES       := $(sort $(patsubst %/go.mod,%,$(shell find . -name go.mod)))
NESTED        := transport/oteltransport transport/redisrate policy/saga/temporalsaga policy/saga/otelsaga
NESTED        += $(addprefix idempotencykey/inbox/,pgxstore redisstore gininbox otelinbox)
NESTED        += idempotencykey/outbox idempotencykey/outbox/oteloutbox
TESTFLAGS     ?=
BENCHCOUNT    ?= 20
FUZZTIME      ?= 10s
GOLANGCI_LINT ?= $(or $(shell command -v golangci-lint),go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2)

# The linter's cache holds absolute paths. Shared with another checkout, it reports
# findings that this one excuses with a nolint comment.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/.lint-cache

# Runs a command in every module, and fails at the end if it failed in any.
each = failed=; for m in $(MODULES); do (cd $$m && $(1)) || failed="$$failed $$m"; done; \
	[ -z "$$failed" ] || { echo "failed in:$$failed"; exit 1; }

.PHONY: demo status test build lint tidy fuzz soak bench api api-record install-check

demo:
	@go run ./examples/payments
	@printf '\nTo watch a client live on its status page, run: make status\n'

status:
	@go run ./examples/status

test:
	@$(call each,go test $(TESTFLAGS) ./...)

build:
	@$(call each,go build -o /dev/null ./...)

lint:
	@$(call each,$(GOLANGCI_LINT) run --config $(CURDIR)/.golangci.yml ./...)

tidy:
	@$(call each,go mod tidy)

fuzz:
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=: read -r file decl; do \
		echo "$$file: $${decl#func }"; \
		(cd "$$(dirname "$$file")" && go test -run '^$$' -fuzz "^$${decl#func }\$$" -fuzztime $(FUZZTIME) .) || exit 1; \
	done

soak:
	@cd test && go run ./soak

# Whole rounds, not -count, so that a noisy minute falls on every client alike.
bench:
	@cd test/bench && go test -c -o bench.test . && rm -f results.txt && \
	for round in $$(seq $(BENCHCOUNT)); do \
		echo "round $$round of $(BENCHCOUNT)"; ./bench.test -test.run '^$$' -test.bench . -test.benchtime 500ms >>results.txt || exit 1; \
	done && go tool benchstat -col /client -filter '-.name:Scale' results.txt && echo && go run ./targets <results.txt

api:
	@scripts/api check . $(NESTED)

api-record:
	@scripts/api record . $(NESTED)

install-check:
	@scripts/install-check $(NESTED)
