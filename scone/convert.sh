#!/usr/bin/env bash
# Turns the image pubsub-sgx-ROLE into pubsub-sgx-ROLE-scone, and writes its measurement file.
# Run it on a machine that you trust: whoever learns the key in that file can alter the image.
set -euo pipefail

fail() {
    echo "convert.sh: $1" >&2
    exit 1
}

usage="usage: convert.sh proxy|matcher|pipeline SIGNING_KEY MEASUREMENT_FILE [production|development]"
[[ $# == 3 || $# == 4 ]] || fail "$usage"
role=$1 signing_key=$2 measurement=$3
case $role in
    proxy) interpreter=python3 flags=--mprotect=0 ;;
    pipeline) interpreter=python3 flags=--mprotect=0 ;;
    matcher) interpreter=pypy3 flags=--mprotect=1 ;; # The JIT writes code.
    *) fail "$usage" ;;
esac
case ${4:-production} in
    production) flags+=" --production" ;;
    development) ;;
    *) fail "$usage" ;;
esac
[[ -r $signing_key ]] || fail "cannot read $signing_key; make one: openssl genrsa -3 -out FILE 3072"
[[ ${SCONE_TOOLS_IMAGE:-} ]] || fail "SCONE_TOOLS_IMAGE is unset; name SCONE's crosscompilers image"

here=$(cd "$(dirname "$0")" && pwd)
image=pubsub-sgx-$role-scone
work=$(mktemp -d)
containers=()
trap 'rm -rf "$work"; ((${#containers[@]} == 0)) || docker rm -fv "${containers[@]}" >/dev/null' EXIT

# The signing stage is never cached, since a changed signing key would not invalidate its layer.
docker build --no-cache --iidfile "$work/signed" --secret "id=signer,src=$signing_key" \
    --build-arg "NATIVE_IMAGE=pubsub-sgx-$role" --build-arg "TOOLS_IMAGE=$SCONE_TOOLS_IMAGE" \
    --build-arg "INTERPRETER=$interpreter" --build-arg "HEAP=${SCONE_HEAP:-2G}" \
    --build-arg "SIGNER_FLAGS=$flags" "$here"

# The files are protected outside the build, since its cache would keep the protection key.
signed=$(docker create --entrypoint "/usr/bin/$interpreter-scone" "$(<"$work/signed")")
containers+=("$signed")
tools=$(docker create -i --entrypoint sh "$SCONE_TOOLS_IMAGE" -c "$(<"$here/protect.sh")")
containers+=("$tools")
protection=$(docker export "$signed" | docker start -ai "$tools")
[[ $protection =~ tag:\ ([0-9a-f]{32})\ key:\ ([0-9a-f]{64}) ]] ||
    fail "\`scone fspf encrypt\` printed no tag and key; check the version of SCONE_TOOLS_IMAGE"
tag=${BASH_REMATCH[1]} key=${BASH_REMATCH[2]}
docker cp "$tools:/fspf.pb" "$work/fspf.pb"
chmod 644 "$work/fspf.pb"
docker cp "$work/fspf.pb" "$signed:/fspf.pb"
docker commit "$signed" "$image" >/dev/null

mrenclave=$(docker run --rm -e SCONE_HASH=1 -e SCONE_MODE=auto "$image")
[[ $mrenclave =~ ^[0-9a-f]{64}$ ]] || fail "$image printed no measurement; see the errors above"
printf 'mrenclave = "%s"\nfspf_key = "%s"\nfspf_tag = "%s"\n' "$mrenclave" "$key" "$tag" >"$work/out"
install -m 600 "$work/out" "$measurement"
echo "Made $image and $measurement"
