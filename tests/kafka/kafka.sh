#!/usr/bin/env bash
# Runs a real Kafka broker, and Kafka's own clients, for the tests. Needs a JDK (17 or later) and Maven.
set -euo pipefail

usage() {
  cat >&2 <<'EOF'
usage: kafka.sh fetch
       kafka.sh broker DIR PORT [--secure] [key=value ...]
       kafka.sh producer-perf ARGS...
       kafka.sh consumer-perf ARGS...

fetch   Downloads and compiles into target/kafka/. The others do so on first use.
broker  Runs a broker that is its own controller, with storage and kafka.log in DIR, and these broker settings.
        It listens on 127.0.0.1: PLAINTEXT on PORT, and the controller on PORT+1. With --secure also
        SSL on PORT+2, SSL that wants a client's certificate on PORT+3, SASL_PLAINTEXT on PORT+4 and
        SASL_SSL on PORT+5. The user of PLAIN and SCRAM is "flume", and every password is "changeit".
        DIR then has ca.pem, trust.p12, trust.jks, client.p12 and client.jks.
        Prints "ready", then answers each line with Java's client, as Client.java says:
          create TOPIC PARTITIONS [key=value ...], grow TOPIC PARTITIONS, delete TOPIC, trim TOPIC PARTITION OFFSET
          produce TOPIC FILE [abort] [key=value ...], consume TOPIC FILE [key=value ...], ends TOPIC
          offsets GROUP TOPIC, reset GROUP TOPIC OFFSET..., forget GROUP, members GROUP
        The answer is "ok ..." or "error: ...". Exits when stdin closes.
producer-perf, consumer-perf
        Same as kafka-producer-perf-test.sh and kafka-consumer-perf-test.sh.

$KAFKA_OPTS goes to the JVM, after the options that make it start quickly.
EOF
  exit 2
}

here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
cache=${here%/*/*}/target/kafka
# Named after its inputs, so that an edit never changes files under a running JVM.
build=$cache/$(cat "$here"/{pom.xml,*.java,kafka.sh} | cksum | cut -d ' ' -f 1)

# An authority, and the broker's and a client's certificates. The broker's names 127.0.0.1 alone.
certificates() (
  mkdir "$1" && cd "$1"
  tool() { keytool -J-XX:TieredStopAtLevel=1 -noprompt -storepass changeit "$@"; }
  pair() { tool -genkeypair -keystore all.p12 -keyalg EC -validity 3650 -startdate -1d -alias "$1" -dname "CN=$1" "${@:2}"; }
  copy() { tool -importkeystore -srckeystore all.p12 -srcstorepass changeit -srcalias "$1" -destkeystore "$1.$2" -deststoretype "$3"; }
  pair ca -ext bc:c
  pair broker -signer ca -ext san=ip:127.0.0.1
  pair client -signer ca
  copy broker p12 PKCS12
  copy client p12 PKCS12
  copy client jks JKS
  tool -exportcert -keystore all.p12 -alias ca -rfc -file ca.pem
  tool -importcert -keystore trust.p12 -storetype PKCS12 -alias ca -file ca.pem
  tool -importcert -keystore trust.jks -storetype JKS -alias ca -file ca.pem
  rm all.p12
)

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
  mvn -B -q -f "$here/pom.xml" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$tmp/lib"
  javac -Xlint:all,-path,-classfile -Werror -proc:none -cp "$tmp/lib/*" -d "$tmp/classes" "$here"/*.java
  certificates "$tmp/certificates" 2>"$tmp/keytool.log" || { cat "$tmp/keytool.log" && exit 1; }
  ln -sn "${tmp##*/}" "$build" || [[ -d $build ]]
) </dev/null >&2

# The JVM's own warnings go to stdout unless told otherwise.
java=(java -Xlog:disable -Xlog:all=warning:stderr -XX:+DisplayVMOutputToStderr -XX:-UsePerfData -Xmx512m
  -Djava.net.preferIPv4Stack=true -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$build/classes:$build/lib/*")
[[ -z ${KRB5_CONFIG-} ]] || java+=("-Djava.security.krb5.conf=$KRB5_CONFIG")
read -r -a options <<<"${KAFKA_OPTS-}"

case ${1-} in
  fetch)
    fetch
    ;;
  broker)
    [[ $# -ge 3 ]] || usage
    fetch
    mkdir -p "$2"
    cp "$build"/certificates/* "$2"
    exec "${java[@]}" -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms128m "${options[@]}" \
      "-Dorg.slf4j.simpleLogger.logFile=$2/kafka.log" Broker "${@:2}"
    ;;
  producer-perf)
    fetch
    exec "${java[@]}" "${options[@]}" org.apache.kafka.tools.ProducerPerformance "${@:2}"
    ;;
  consumer-perf)
    fetch
    exec "${java[@]}" "${options[@]}" org.apache.kafka.tools.ConsumerPerformance "${@:2}"
    ;;
  *)
    usage
    ;;
esac
