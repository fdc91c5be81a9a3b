#!/usr/bin/env bash
# Runs SeaweedFS, a real S3-compatible server, for the tests. Needs micromamba and openssl.
set -euo pipefail

usage() {
  cat >&2 <<'EOF'
usage: seaweed.sh fetch
       seaweed.sh server PORT

fetch   Installs conda-forge's build into target/seaweedfs/. `server` does so on first use.
server  Serves S3 on 127.0.0.1: HTTP on PORT and HTTPS on PORT+1. It also takes the next seven ports.
        The access keys are "admin", "writer" and "reader", each with the secret key "change/it+now".
        Prints the path of its certificate, and exits with all its data when stdin closes.
EOF
  exit 2
}

version=4.18
here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
cache=${here%/*/*}/target/seaweedfs
weed=$cache/weed-$version

fetch() (
  [[ -x $weed ]] && exit
  mkdir -p "$cache"
  tmp=$(mktemp -d "$cache/install.XXXXXX")
  trap 'rm -rf "$tmp"' EXIT
  micromamba create -q -y -p "$tmp/env" --override-channels -c conda-forge "seaweedfs=$version"
  mv "$tmp/env/bin/weed" "$weed"
) </dev/null >&2

identity() {
  printf '{"name":"%s","credentials":[{"accessKey":"%s","secretKey":"change/it+now"}],"actions":[%s]}' "$1" "$1" "$2"
}

server() {
  port=$1 dir=$(mktemp -d)
  # It puts a socket for each of its services in /tmp, whatever it is told.
  trap 'kill -9 "${pid-}" || true; wait; rm -rf "$dir" /tmp/seaweedfs-*-grpc-{$((port + 2)),$((port + 4)),$((port + 6)),$((port + 8))}.sock' EXIT
  cd "$dir"
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=s3 \
    -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem 2>openssl.log
  echo "{\"identities\":[$(identity admin '"Admin"'),$(identity writer '"Read","List","Write"'),$(identity reader '"Read","List"')]}" >s3.json
  HOME=$dir WEED_MASTER_VOLUME_GROWTH_COPY_1=1 "$weed" server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.peers=none -volume.max=1000 -volume.minFreeSpace=0 \
    -s3 -s3.config=s3.json -s3.iam=false -s3.port.iceberg=0 -s3.cert.file=certificate.pem -s3.key.file=key.pem \
    -s3.port="$port" -s3.port.https=$((port + 1)) -s3.port.grpc=$((port + 2)) -s3.localSocket="$dir/s3.sock" \
    -filer.port=$((port + 3)) -filer.port.grpc=$((port + 4)) -filer.localSocket="$dir/filer.sock" \
    -master.port=$((port + 5)) -master.port.grpc=$((port + 6)) \
    -volume.port=$((port + 7)) -volume.port.grpc=$((port + 8)) </dev/null >weed.log 2>&1 &
  pid=$!
  until curl -s --noproxy '*' -o /dev/null "http://127.0.0.1:$port/"; do
    kill -0 "$pid" || { cat weed.log >&2 && exit 1; }
    sleep 0.1
  done
  echo "$dir/certificate.pem"
  exec 2>/dev/null
  cat >/dev/null
}

case ${1-} in
  fetch)
    fetch
    ;;
  server)
    [[ $# -eq 2 ]] || usage
    fetch
    server "$2"
    ;;
  *)
    usage
    ;;
esac
