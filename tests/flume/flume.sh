#!/usr/bin/env bash
# Runs Apache Flume itself, for the tests. Needs Java and Maven.
#
# usage: flume.sh fetch
#        flume.sh agent -n AGENT -f FILE [-Dname=value ...]
#        flume.sh avro-client FLAG ...
#        flume.sh peer ARGUMENT ...   (see Peer.java)
set -euo pipefail

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
lib=${here%/*/*}/target/flume/$(cksum <"$here/pom.xml" | cut -d ' ' -f 1)

if [[ ! -d $lib ]]; then
  mkdir -p "${lib%/*}"
  draft=$(mktemp -d "$lib.XXXXXX")
  mvn -B -q -f "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$draft" </dev/null >&2
  # Of two that fetch at once, the first wins.
  mv -T "$draft" "$lib" || rm -r "$draft"
fi
case ${1-} in
  agent) main=org.apache.flume.node.Application ;;
  avro-client) main=org.apache.flume.client.avro.AvroCLIClient ;;
  peer) main=$here/Peer.java ;;
  *) exit 0 ;;
esac

properties=() arguments=()
for word in "${@:2}"; do
  if [[ $word == -D* ]]; then properties+=("$word"); else arguments+=("$word"); fi
done
exec java -Xmx256m -XX:-UsePerfData -cp "$lib/*" "${properties[@]}" "$main" "${arguments[@]}"
