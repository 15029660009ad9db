# ARGS goes to the program or script that a target runs: make run ARGS="--port 7000"
ARGS ?=
# How long `make soak` runs.
SIM_SECONDS ?= 600
# What builds and runs the container image: podman or docker.
export ENGINE ?= podman
# Whether `make install` takes the server of `make pgo`: yes, no, or auto for yes where the tools are present.
PGO ?= no

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
CONFDIR ?= $(if $(filter /usr /usr/,$(PREFIX)),/etc,$(PREFIX)/etc)/aecast
UNITDIR ?= $(PREFIX)/lib/systemd/system
MANDIR ?= $(PREFIX)/share/man
DOCDIR ?= $(PREFIX)/share/doc/aecast

TARGET := $(or $(CARGO_TARGET_DIR),target)
PROGRAMS := $(TARGET)/release/aecast-server $(TARGET)/release/aecast-benchmark
IS_GUIDED := $(if $(filter auto,$(PGO)),$(shell scripts/packaging/pgo.sh --has-tools && echo yes),$(filter yes,$(PGO)))
INSTALLED := $(TARGET)/$(if $(IS_GUIDED),pgo,release)/aecast-server $(TARGET)/release/aecast-benchmark
SOURCES := Cargo.toml Cargo.lock ae/Cargo.toml $(shell find src ae/src scripts/packaging/find-openssl -type f)
export AECAST_SERVER ?= $(abspath $(TARGET))/release/aecast-server

.PHONY: build run test lint lint-rust lint-scripts bench stress compat extremes soak fuzz install uninstall deb check-install
.PHONY: pgo image check-image check-arm64 check-macos

build:
	cargo build --release --locked

run:
	cargo run --release --locked --bin aecast-server -- $(ARGS)

test:
	cargo test --workspace --locked

lint: lint-rust lint-scripts

lint-rust:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked

lint-scripts:
	scripts/lint.sh

bench: build
	python3 -m scripts.bench $(ARGS)

stress: build
	python3 -m scripts.stress $(ARGS)

compat: build
	scripts/compat.sh $(ARGS)

extremes:
	cargo test --locked --no-fail-fast --test server --test relay -- --ignored --nocapture every_extreme

soak:
	SIM_SECONDS=$(SIM_SECONDS) cargo test --release --locked --lib sim::soak -- --ignored --nocapture

fuzz:
	scripts/fuzz.sh $(ARGS)

# As files, so that `make && sudo make install` does not need cargo on root's PATH.
$(PROGRAMS): $(SOURCES)
	cargo build --release --locked
	touch $(PROGRAMS)

pgo: $(TARGET)/pgo/aecast-server

$(TARGET)/pgo/aecast-server: $(TARGET)/release/aecast-benchmark
	scripts/packaging/pgo.sh $(TARGET)

install: $(INSTALLED)
	install -d "$(DESTDIR)$(BINDIR)" "$(DESTDIR)$(UNITDIR)" "$(DESTDIR)$(DOCDIR)/docs/examples"
	install -m 755 $(INSTALLED) "$(DESTDIR)$(BINDIR)"
	install -d "$(DESTDIR)$(MANDIR)/man1"
	for program in $(INSTALLED); do \
	    page="$(DESTDIR)$(MANDIR)/man1/$${program##*/}.1"; \
	    "$$program" --man-page > "$$page" && chmod 644 "$$page" || exit; \
	done
	install -m 644 README.md CHANGELOG.md aecast.conf "$(DESTDIR)$(DOCDIR)"
	install -m 644 docs/*.* "$(DESTDIR)$(DOCDIR)/docs"
	install -m 644 docs/examples/* "$(DESTDIR)$(DOCDIR)/docs/examples"
	sed -e 's|@BINDIR@|$(BINDIR)|' -e 's|@CONFDIR@|$(CONFDIR)|' -e 's|@DOCDIR@|$(DOCDIR)|' \
	    scripts/packaging/aecast.service.in > "$(DESTDIR)$(UNITDIR)/aecast.service"
	sed -f scripts/packaging/relay-unit.sed "$(DESTDIR)$(UNITDIR)/aecast.service" > "$(DESTDIR)$(UNITDIR)/aecast-relay@.service"
	chmod 644 "$(DESTDIR)$(UNITDIR)/aecast.service" "$(DESTDIR)$(UNITDIR)/aecast-relay@.service"
	test -e "$(DESTDIR)$(CONFDIR)/aecast.conf" || \
	    { install -d "$(DESTDIR)$(CONFDIR)" && install -m 644 aecast.conf "$(DESTDIR)$(CONFDIR)"; }

# The config file stays.
uninstall:
	rm -f $(foreach program,$(notdir $(PROGRAMS)),"$(DESTDIR)$(BINDIR)/$(program)")
	rm -f "$(DESTDIR)$(UNITDIR)/aecast.service" "$(DESTDIR)$(UNITDIR)/aecast-relay@.service"
	rm -f $(foreach program,$(notdir $(PROGRAMS)),"$(DESTDIR)$(MANDIR)/man1/$(program).1")
	rm -rf "$(DESTDIR)$(DOCDIR)"

# The script builds the programs, once it has seen that it can package them.
deb:
	scripts/packaging/build-deb.sh $(TARGET)/debian

check-install: $(PROGRAMS)
	scripts/packaging/check-install.sh $(ARGS)

# Podman's own format would drop the health check.
image:
	BUILDAH_FORMAT=docker $(ENGINE) build --file Containerfile --tag aecast $(ARGS) .

check-image: image
	scripts/packaging/check-image.sh aecast

check-arm64:
	scripts/platforms.sh arm64 $(ARGS)

check-macos:
	scripts/platforms.sh macos
