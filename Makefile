# ARGS goes to the program or script that a target runs: make run ARGS="--port 7000"
ARGS ?=

.PHONY: build run test lint bench stress compat

build:
	cargo build --release --locked

run:
	cargo run --release --locked --bin aecast-server -- $(ARGS)

test:
	cargo test --workspace --locked

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked

bench: build
	scripts/bench.py $(ARGS)

stress: build
	scripts/stress.py $(ARGS)

compat: build
	scripts/compat.sh $(ARGS)
