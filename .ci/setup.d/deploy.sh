# The deploy tests build the bots' image on this base, which is made here so that no registry is needed.
export BASE_IMAGE=swarm-test-base:bookworm

if ! docker image inspect "$BASE_IMAGE" >/dev/null 2>&1; then
    deploy_base="$SWARM_TOOLS/deploy-base.tar"
    if [ ! -f "$deploy_base" ]; then
        command -v debootstrap >/dev/null || { apt-get update -q && apt-get install -qy debootstrap; }
        deploy_root=$(mktemp -d)
        debootstrap --variant=minbase --include=ca-certificates,python3-venv bookworm "$deploy_root" >/dev/null
        chmod 755 "$deploy_root"
        tar -C "$deploy_root" --exclude='*.deb' -cf "$deploy_base.part" .
        mv "$deploy_base.part" "$deploy_base"
        rm -rf "$deploy_root"
    fi
    docker import "$deploy_base" "$BASE_IMAGE"
fi
