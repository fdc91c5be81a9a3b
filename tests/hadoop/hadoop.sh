#!/usr/bin/env bash
# Runs a real HDFS, and Hadoop's own client, for the tests. Needs a JDK (17 or later) and Maven.
set -euo pipefail

usage() {
  cat >&2 <<'EOF'
usage: hadoop.sh fetch
       hadoop.sh cluster DIR [--datanodes N] [--port P] [-Dkey=value ...]
       hadoop.sh dfs ARGS...

fetch    Downloads and compiles into target/hadoop/. The others do so on first use.
cluster  Runs a NameNode and N (default 3) DataNodes, with storage and hadoop.log in DIR.
         Prints hdfs://127.0.0.1:PORT when ready, then answers each line on stdin:
           stop-namenode, start-namenode, stop-datanodes, start-datanodes: "ok"
           fsyncs: the DataNodes' FsyncCount, summed since this command began
         A failed command answers "error: ...". Exits when stdin closes.
dfs      Same as "hdfs dfs ARGS...". Paths without hdfs://HOST:PORT are local.
EOF
  exit 2
}

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
cache=${here%/*/*}/target/hadoop
# Named after its inputs, so that an edit never changes files under a running JVM.
build=$cache/$(cat "$here"/{pom.xml,Cluster.java,hadoop.sh} | cksum | cut -d ' ' -f 1)

fetch() (
  [[ -d $build ]] && exit
  mkdir -p "$cache"
  # The lock only saves duplicate work: the link below is what makes a race safe.
  if command -v flock; then
    exec 9>"$cache/lock"
    flock 9
    [[ -d $build ]] && exit
  fi >/dev/null
  tmp=$(mktemp -d "$build.XXXXXX")
  trap '[[ $build -ef $tmp ]] || rm -rf "$tmp"' EXIT
  chmod 755 "$tmp"
  mvn -B -q -f "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$tmp/lib"
  javac -Xlint:all -Werror -cp "$tmp/lib/*" -d "$tmp/classes" "$here/Cluster.java"
  # Otherwise each daemon unpacks its web UI from the jar at every start, which takes seconds.
  (cd "$tmp/classes" && jar xf ../lib/hadoop-client-minicluster-*.jar webapps)
  ln -sn "${tmp##*/}" "$build" || [[ -d $build ]]
) </dev/null >&2

# The JVM's own warnings go to stdout unless told otherwise.
java=(java -Xlog:disable -Xlog:all=warning:stderr -XX:+DisplayVMOutputToStderr
  -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms64m
  -Djava.net.preferIPv4Stack=true -cp "$here/conf:$build/classes:$build/lib/*")

# In the C locale Java turns non-ASCII file names into question marks.
export LC_ALL=C.UTF-8

case ${1-} in
  fetch)
    fetch
    ;;
  cluster)
    [[ $# -ge 2 && $2 != -* ]] || usage
    fetch
    exec "${java[@]}" -Xmx768m --add-opens java.base/java.lang=ALL-UNNAMED Cluster "${@:2}"
    ;;
  dfs)
    fetch
    exec "${java[@]}" -Xmx256m org.apache.hadoop.fs.FsShell "${@:2}"
    ;;
  *)
    usage
    ;;
esac
