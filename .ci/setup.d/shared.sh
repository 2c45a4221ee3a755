# shellcheck shell=bash
# A real S3 server, for the tests of shared stores.
export SWARM_WEED="$SWARM_TOOLS/seaweedfs/bin/weed"

if [ ! -x "$SWARM_WEED" ]; then
    micromamba create --quiet --yes --prefix "$SWARM_TOOLS/seaweedfs" --channel conda-forge seaweedfs=4.18
fi
