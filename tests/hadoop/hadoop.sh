#!/usr/bin/env bash
# Runs a real HDFS, and Hadoop's own client, for the tests. Needs a JDK (17 or later) and Maven.
set -euo pipefail

usage() {
  cat >&2 <<'EOF'
usage: hadoop.sh fetch
       hadoop.sh cluster DIR [--namenodes N] [--datanodes N] [--port P] [-Dkey=value ...]
       hadoop.sh dfs ARGS...
       hadoop.sh read FROM_URI TO_DIR

fetch    Downloads and compiles into target/hadoop/. The others do so on first use.
cluster  Runs a NameNode and N (default 3) DataNodes, with storage and hadoop.log in DIR.
         Two NameNodes are the name service "pair", both standby. With none, the DataNodes join
         the NameNode at port P. Prints hdfs://127.0.0.1:PORT when ready, then answers each line:
           stop-namenode [I], start-namenode, stop-datanodes, start-datanodes: "ok"
           activate I: makes that NameNode the active one
           set KEY VALUE: for the daemons that start from now on
           namenodes: their addresses
           fsyncs: the DataNodes' FsyncCount, summed since this command began
           leases: the numbers of open files, and of clients that hold them
           dfs, dfsadmin, ec, crypto or key ARGS: "ok", and Hadoop's output with a tab before each line
         A failed command answers "error: ...". Exits when stdin closes.
dfs      Same as "hdfs dfs ARGS...". Paths without hdfs://HOST:PORT are local.
read     Decodes the files in each folder of FROM_URI, as Reader.java says.

fetch-2 and cluster-2 are the same for Hadoop 2.
EOF
  exit 2
}

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
cache=${here%/*/*}/target/hadoop
pom='pom.xml'
[[ ${1-} != *-2 ]] || pom='pom-2.xml'
# Named after its inputs, so that an edit never changes files under a running JVM.
build=$cache/$(cat "$here"/{"$pom",Cluster.java,hadoop.sh} | cksum | cut -d ' ' -f 1)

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
  mvn -B -q -f "$here/$pom" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$tmp/lib"
  case $pom in
    pom.xml)
      javac -Xlint:all -Werror -cp "$tmp/lib/*" -d "$tmp/classes" "$here/Cluster.java"
      # Otherwise each daemon unpacks its web UI from the jar at every start, which takes seconds.
      (cd "$tmp/classes" && jar xf ../lib/hadoop-client-minicluster-*.jar webapps)
      ;;
    pom-2.xml)
      javac -proc:none -cp "$tmp/lib/*" -d "$tmp/classes" "$here/Cluster.java"
      # Its jars lack the web UI, and the daemons look for its folders.
      mkdir -p "$tmp"/classes/webapps/{hdfs,datanode,static}
      ;;
  esac
  ln -sn "${tmp##*/}" "$build" || [[ -d $build ]]
) </dev/null >&2

# The JVM's own warnings go to stdout unless told otherwise.
java=(java -Xlog:disable -Xlog:all=warning:stderr -XX:+DisplayVMOutputToStderr
  -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms64m
  -Djava.net.preferIPv4Stack=true -cp "$here/conf:$build/classes:$build/lib/*")

[[ -z ${KRB5_CONFIG-} ]] || java+=("-Djava.security.krb5.conf=$KRB5_CONFIG")
opens=(--add-opens java.base/java.lang=ALL-UNNAMED --add-opens java.security.jgss/sun.security.krb5=ALL-UNNAMED)

# In the C locale Java turns non-ASCII file names into question marks.
export LC_ALL=C.UTF-8

case ${1-} in
  fetch | fetch-2)
    fetch
    ;;
  cluster | cluster-2)
    [[ $# -ge 2 && $2 != -* ]] || usage
    fetch
    exec "${java[@]}" -Xmx768m "${opens[@]}" Cluster "${@:2}"
    ;;
  dfs)
    fetch
    exec "${java[@]}" -Xmx256m org.apache.hadoop.fs.FsShell "${@:2}"
    ;;
  read)
    fetch
    exec "${java[@]}" -Xmx256m "$here/Reader.java" "${@:2}"
    ;;
  *)
    usage
    ;;
esac
