# The collector's and gateway's image, for a host whose own swarm binary cannot run in a container.
#   docker build -f deploy-cli/image/swarm.Dockerfile -t swarm .
FROM rust:1.95-trixie AS build
ARG FEATURES=""
COPY . /source
RUN cargo install --locked --features "$FEATURES" --path /source --root /usr/local

FROM debian:trixie-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/swarm /usr/local/bin/swarm
