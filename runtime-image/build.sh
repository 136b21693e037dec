#!/bin/bash
# Builds the three images with Docker, or else buildah, and prints their digests as values for the chart.
# Arguments are passed to the builder. "Images" in docs/profiles.md lists the variables.
set -euo pipefail
cd "$(dirname "$0")/.."

exit_with_error() {
  echo "$1" >&2
  exit 1
}

builder=${BUILDER:-$(docker buildx version &>/dev/null && echo docker || echo buildah)}
[[ $builder == docker || $builder == buildah ]] || exit_with_error "BUILDER must be docker or buildah, not $builder."
command -v "$builder" >/dev/null || exit_with_error "Install Docker with buildx, or buildah."
push_flag=$([[ ${PUSH:-} != 1 ]] || echo --push)
[[ -z $push_flag || -n ${REGISTRY:-} ]] || exit_with_error "PUSH=1 needs a REGISTRY, such as registry.example.com/platform."
registry=${REGISTRY:-localhost}
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT

# Usage: build_image NAME CONTAINERFILE [BUILDER_ARGUMENT...]. Writes the digest to $temporary_directory/NAME.
build_image() {
  local image=$registry/$1:${TAG:-dev} digest_file=$temporary_directory/$1 file=$2
  shift 2
  local options=(--file "$file" --tag "$image" ${BASE:+--build-arg "BASE=$BASE"} "$@" .)
  if [[ $builder == docker ]]; then
    docker buildx build --load $push_flag --metadata-file "$temporary_directory/metadata" "${options[@]}"
    sed -n 's/.*"containerimage.digest": *"\([^"]*\)".*/\1/p' "$temporary_directory/metadata" >"$digest_file"
  else
    buildah bud --layers "${options[@]}"
    buildah inspect --type image --format '{{.FromImageDigest}}' "$image" >"$digest_file"
    [[ -z $push_flag ]] || buildah push --digestfile "$digest_file" "$image"
  fi
} >&2

build_image kernelyard Containerfile "$@"
build_image kernelyard-runtime runtime-image/Containerfile "$@"
build_image kernelyard-proxy proxy-image/Containerfile "$@"
[[ -n $push_flag ]] || echo "# Not pushed. A push changes the digests, so for a cluster use those that PUSH=1 prints."
cat <<END
image: {repository: "$registry/kernelyard", digest: "$(<"$temporary_directory/kernelyard")"}
runtimeImage: "$registry/kernelyard-runtime@$(<"$temporary_directory/kernelyard-runtime")"
egress:
  proxy:
    image: {repository: "$registry/kernelyard-proxy", digest: "$(<"$temporary_directory/kernelyard-proxy")"}
END
