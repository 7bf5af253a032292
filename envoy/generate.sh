#!/usr/bin/env bash
# Writes the generated examples again. Usage, from the repository's root: envoy/generate.sh [EDGEWARD [FOLDER]]
set -euo pipefail

edgeward=${1:-target/debug/edgeward}
folder=${2:-envoy}

# write FILE POLICY COMMENT FLAG...
write() {
  local config
  config=$("$edgeward" envoy --policy "envoy/policies/$2" "${@:4}")
  printf '# %s\n# envoy/generate.sh writes this file from envoy/policies/%s.\n%s\n' "$3" "$2" "$config" >"$folder/$1"
}

demo=()
while read -r flag; do demo+=("$flag"); done <envoy/demo/flags.txt

write envoy.yaml every-layer.yaml "Every layer, for the demo application. Its token key is public, and protects nothing." "${demo[@]}"
write behind-cdn.yaml by-address.yaml "Behind a CDN, whose networks go in place of 127.0.0.2." \
  --client-header cf-connecting-ip --trusted-network 127.0.0.2/32
write behind-load-balancer.yaml by-address.yaml "Behind a load balancer, whose networks go in place of 127.0.0.2." \
  --trusted-hops 1 --trusted-network 127.0.0.2/32
