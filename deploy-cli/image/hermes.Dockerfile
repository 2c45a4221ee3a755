# A bot's image: Hermes, and the few tools that its shell needs.
ARG BASE

FROM $BASE AS system
# OpenShell makes a sandbox's network with `ip`.
RUN if ! (curl --version && git --version && ip -V && jq --version && python3 -m ensurepip --version); then \
        apt-get update -qq \
        && DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends \
            ca-certificates curl git iproute2 jq python3-venv \
        && rm -rf /var/lib/apt/lists/*; \
    fi \
    && groupadd --gid 2000 sandbox \
    && useradd --uid 2000 --gid 2000 --home-dir /sandbox sandbox \
    && install -d -o sandbox -g sandbox -m 1777 /sandbox

# A stage of its own, because the host's pip settings can hold a password.
FROM system AS install
ARG OWNER
LABEL swarm.scratch=$OWNER
COPY . /build
RUN . /build/settings.sh && sh /build/install-hermes.sh

FROM system
ENV PATH=/opt/hermes/.venv/bin:$PATH HOME=/sandbox HERMES_HOME=/sandbox/.hermes USER=sandbox
WORKDIR /sandbox
USER sandbox
COPY --from=install /opt/hermes /opt/hermes
