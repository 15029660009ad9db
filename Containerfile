# The server's image. The OCI format has no place for a health check, hence --format docker:
#
#   podman build --format docker --tag aecast .
#   docker build --file Containerfile --tag aecast .

ARG BUILDER=rust:1-bookworm

FROM $BUILDER AS build
RUN apt-get update && apt-get install --yes --no-install-recommends busybox
WORKDIR /source
COPY . .
RUN cargo install --locked --no-track --path . --bin aecast-server --root /image/usr/local
RUN scripts/packaging/container/fill-image.sh /image && mkdir /empty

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
