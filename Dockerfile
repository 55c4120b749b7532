# docker build -t hermes-guard .
#
# The configuration is /etc/hermes-guard/guard.toml. Set state_dir = "/var/lib/hermes-guard" in it.
# docs/deployment.md shows how to run the image.

# The runtime image needs libgcc and a C library no older than the builder's. It needs no shell.
ARG BUILDER_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILDER_IMAGE} AS builder
# Pingora compiles zlib-ng, which needs cmake.
RUN command -v cmake || (apt-get update && apt-get install -y --no-install-recommends cmake)
WORKDIR /src
COPY . .
ARG PROFILE=release
RUN cargo install --locked --path . --profile "${PROFILE}" --root /out \
    && mkdir -p /out/lib/hermes-guard && chmod 0700 /out/lib/hermes-guard

FROM ${RUNTIME_IMAGE}
COPY --from=builder /out/bin/hermes-guard /usr/local/bin/hermes-guard
COPY --from=builder --chown=65532:65532 /out/lib/ /var/lib/
# For ACME, and for a Redis or a Hermes behind TLS.
COPY --from=builder /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY LICENSE-MIT LICENSE-APACHE /usr/share/doc/hermes-guard/
ENV HERMES_GUARD_CONFIG=/etc/hermes-guard/guard.toml
USER 65532:65532
VOLUME /var/lib/hermes-guard
EXPOSE 8443
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s CMD ["/usr/local/bin/hermes-guard", "health"]
ENTRYPOINT ["/usr/local/bin/hermes-guard"]
CMD ["run"]
