SHELL := bash
export PATH := $(CURDIR)/.tools/bin:$(PATH):$(or $(CARGO_HOME),$(HOME)/.cargo)/bin

EDGEWARD := $(or $(CARGO_TARGET_DIR),target)/debug/edgeward
VENV := .tools/venv/bin

.PHONY: help demo run test chaos bench differential lint build
# Two targets at once would install into the same folders.
.NOTPARALLEL:

help: ## List the targets; each installs what it is missing
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-12s  %s\n", $$1, $$2}' Makefile

demo: build ## Show a request cap, a lockout and a stopped password spray through Envoy
	@python3 envoy/demo/demo.py --edgeward "$(EDGEWARD)"

run: build ## Run Envoy, edgeward and the demo application until Ctrl-C (POLICY=path)
	@if command -v npm >/dev/null; then scripts/setup.sh altcha || echo "The login page will have no ALTCHA widget."; fi
	@exec python3 envoy/demo/run.py --edgeward "$(EDGEWARD)" $(if $(POLICY),--policy "$(POLICY)")

test: ## Run every test
	@scripts/setup.sh test
	cargo test --locked

chaos: ## Break Redis and replicas under load, at full length, and print the times (ONLY=part of a test's name)
	@scripts/setup.sh demo redis
	CHAOS=full cargo test --locked --release --test suite -- --nocapture --test-threads 1 $(or $(ONLY),chaos_)

bench: ## Measure speed and memory (LIMITADOR=path and RATELIMIT=path add peers; ARGS=--help)
	@scripts/setup.sh demo redis
	cargo bench --locked --bench decisions -- $(if $(LIMITADOR),--limitador "$(LIMITADOR)") \
		$(if $(RATELIMIT),--ratelimit "$(RATELIMIT)") $(ARGS)

lint: ## Check the format and lints of Rust, Python and shell
	@scripts/setup.sh lint
	cargo fmt --check
	cargo clippy --all-targets --locked -- -D warnings
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy --strict
	find . \( -name target -o -name .tools -o -name .git \) -prune -o -name '*.sh' -print0 | xargs -0 shellcheck .ci/run

differential: ## Compare with envoyproxy/ratelimit (REFERENCE=its binary, REQUESTS=100000, SEED=1)
	@test -n "$(REFERENCE)" || { echo "Name the binary of envoyproxy/ratelimit: make differential REFERENCE=path"; exit 2; }
	@scripts/setup.sh test
	cargo build --locked --bin edgeward --example differential
	"$(dir $(EDGEWARD))examples/differential" --reference "$(REFERENCE)" --edgeward "$(EDGEWARD)" \
		$(if $(REQUESTS),--requests $(REQUESTS)) $(if $(SEED),--seed $(SEED))

build:
	@scripts/setup.sh demo
	cargo build --locked
