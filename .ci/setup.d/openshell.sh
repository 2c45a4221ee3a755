# shellcheck shell=bash
# OpenShell's real command line and its gRPC stubs, for the stand-in gateway. 0.0.111 is the last
# wheel that has the program. It needs glibc 2.39, which comes from conda-forge.
export SWARM_OPENSHELL="$SWARM_TOOLS/openshell-0.0.111"

if [ ! -x "$SWARM_OPENSHELL/openshell" ]; then
    rm -rf "$SWARM_OPENSHELL"
    "$SWARM_PYTHON" -m pip install --quiet --no-deps --only-binary :all: \
        --platform manylinux_2_39_x86_64 --target "$SWARM_OPENSHELL/wheel" openshell==0.0.111
    micromamba create --quiet --yes --no-deps --prefix "$SWARM_OPENSHELL/glibc" \
        --channel conda-forge sysroot_linux-64=2.39
    openshell_libraries="$SWARM_OPENSHELL/glibc/x86_64-conda-linux-gnu/sysroot/lib64"
    printf '#!/bin/sh\nexec "%s/ld-linux-x86-64.so.2" --library-path "%s" "%s" "$@"\n' \
        "$openshell_libraries" "$openshell_libraries" "$SWARM_OPENSHELL/wheel/bin/openshell" \
        >"$SWARM_OPENSHELL/openshell"
    chmod +x "$SWARM_OPENSHELL/openshell" "$SWARM_OPENSHELL/wheel/bin/openshell"
fi
