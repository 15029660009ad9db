# The server's image. The OCI format has no place for a health check, hence --format docker:
#
#   podman build --format docker --tag aecast .
#   docker build --file Containerfile --tag aecast .

ARG BUILDER=rust:1-bookworm

FROM $BUILDER AS build
RUN apt-get update && apt-get install --yes --no-install-recommends busybox python3
# For the profile-guided build. Without it, the image gets the plain one.
RUN rustup component add llvm-tools || true
WORKDIR /source
COPY . .
# --build-arg PGO=no gives the plain build, which takes less than half the time.
ARG PGO=auto
# To a container every client seems to be on another machine, so protected mode would refuse them all.
RUN AECAST_DEFAULT_PROTECTED_MODE=no make install PGO=$PGO DESTDIR=/installed
RUN scripts/packaging/container/fill-image.sh /installed/usr/local/bin/aecast-server /image && mkdir /empty

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=999:999 /empty /data
ENV PATH=/usr/local/bin:/bin
# By number, so that Kubernetes can tell that it is not root.
USER 999:999
WORKDIR /data
EXPOSE 6379
STOPSIGNAL SIGTERM
HEALTHCHECK --interval=5s --timeout=5s CMD ["health-check"]
ENTRYPOINT ["entrypoint"]
CMD ["aecast-server"]
