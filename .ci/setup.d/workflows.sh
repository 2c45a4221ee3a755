# shellcheck shell=bash
# actionlint checks GitHub's workflows, and has shellcheck check the scripts in them.
export SWARM_ACTIONLINT="$SWARM_TOOLS/actionlint/bin"

if [ ! -x "$SWARM_ACTIONLINT/actionlint" ]; then
    micromamba create --quiet --yes --prefix "$SWARM_TOOLS/actionlint" --channel conda-forge actionlint=1.7.12 shellcheck
fi
