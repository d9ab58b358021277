# From the top of the checkout: docker build --file deploy/Dockerfile --tag ruvio:local .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN useradd --system --uid 999 ruvio && install --directory --owner ruvio --mode 700 /data
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/ruvio /source/target/release/wal-tools /usr/local/bin/
USER 999
VOLUME /data
WORKDIR /data
# The server does not start without RUVIO_REQUIREPASS, a file of users or client certificates.
ENV RUVIO_ADDR=0.0.0.0:6379 RUVIO_METRICS_ADDRESS=0.0.0.0:9121 RUVIO_DATA_DIR=/data/ruvio
EXPOSE 6379 9121
ENTRYPOINT ["ruvio"]
