# The collector's and gateway's image, for a host whose own swarm binary cannot run in a container.
#   docker build -f deploy-cli/image/swarm.Dockerfile -t swarm .
FROM rust:1.95-trixie AS build
COPY . /source
RUN cargo install --locked --path /source --root /usr/local

FROM debian:trixie-slim
COPY --from=build /usr/local/bin/swarm /usr/local/bin/swarm
