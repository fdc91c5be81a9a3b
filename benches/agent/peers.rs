//! What the agent is compared with: the limit, and other shippers at their fastest, with nothing on disk.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use flumen_wal::disk::AlignedBuf;
use tempfile::TempDir;

use crate::common::{create_direct, scratch};
use crate::input::Input;
use crate::process::{Cost, Process, visible_bytes};

/// A slow peer is judged by how far it got in this time.
pub const TIME_LIMIT: Duration = Duration::from_secs(3);

/// Reads the input and writes it twice at once with direct I/O, syncing one copy every 4 MiB and
/// the other at the end.
pub fn limit(input: &Input) -> Cost {
    let copy = |target: &Path, syncs_each: bool| {
        let (mut out, mut block) = (create_direct(target), AlignedBuf::default());
        let mut filled = 0;
        block.resize(4 << 20);
        for mut file in input.files.iter().map(|path| File::open(path).unwrap()) {
            while let read @ 1.. = file.read(&mut block[filled..]).unwrap() {
                filled += read;
                if filled == block.len() {
                    out.write_all(&block)
                        .and_then(|()| if syncs_each { out.sync_data() } else { Ok(()) })
                        .unwrap();
                    filled = 0;
                }
            }
        }
        block.resize(filled);
        out.write_all(block.padded()).and_then(|()| out.sync_data()).unwrap();
    };
    let (work, began) = (scratch(), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| copy(&work.path().join("log"), true));
        copy(&work.path().join("out"), false);
    });
    Cost { seconds: began.elapsed().as_secs_f64(), share: 1.0, ..Cost::default() }
}

pub struct Peer {
    pub program: &'static str,
    /// With `{in}` for the input's folder and `{work}` for the scratch folder, as are the arguments.
    configuration: &'static str,
    /// The same for syslog, with `{transport}` and `{port}`. It writes each message from its tag on.
    for_syslog: &'static str,
    arguments: &'static str,
}

const PEERS: [Peer; 3] = [
    Peer {
        program: "fluent-bit",
        arguments: "-c {work}/peer.conf",
        configuration: "\
[SERVICE]
    Flush 0.05
[INPUT]
    Name tail
    Path {in}/*.log
    Read_from_Head on
    Buffer_Chunk_Size 1M
    Buffer_Max_Size 1M
[OUTPUT]
    Name file
    Match *
    Path {work}/out
    File lines
    Format template
    Template {log}
",
        for_syslog: "",
    },
    Peer {
        program: "rsyslogd",
        arguments: "-n -f {work}/peer.conf -i {work}/pid",
        configuration: r#"
global(workDirectory="{work}" maxMessageSize="64k")
module(load="imfile")
template(name="line" type="string" string="%rawmsg%\n")
ruleset(name="copy" queue.type="FixedArray" queue.size="100000" queue.dequeueBatchSize="4096") {
    action(type="omfile" file="{work}/out/lines" template="line" ioBufferSize="1m")
}
input(type="imfile" file="{in}/*.log" tag="bench" ruleset="copy")
"#,
        for_syslog: r#"
global(workDirectory="{work}" net.enableDNS="off")
module(load="{module}")
template(name="line" type="string" string="%syslogtag%%msg%\n")
ruleset(name="copy" queue.type="FixedArray" queue.size="100000" queue.dequeueBatchSize="4096") {
    action(type="omfile" file="{work}/out/lines" template="line" ioBufferSize="1m")
}
input(type="{module}" address="127.0.0.1" port="{port}" ruleset="copy" {options})
"#,
    },
    Peer {
        program: "syslog-ng",
        arguments: "-F --no-caps -f {work}/peer.conf -R {work}/persist -p {work}/pid -c {work}/control",
        configuration: r#"@version: 3.38
options { use-dns(no); dns-cache(no); stats-freq(0); };
log {
    source { file("{in}/0.log" flags(no-parse) log-iw-size(100000) log-fetch-limit(4096)); };
    destination { file("{work}/out/lines" template("$MSG\n") flush-lines(1000)); };
    flags(flow-control);
};
"#,
        for_syslog: r#"@version: 3.38
options { use-dns(no); dns-cache(no); keep-hostname(yes); stats-freq(0); };
log {
    source { network(ip("127.0.0.1") port({port}) transport({transport}) max-connections(1001) so-rcvbuf(16777216) log-iw-size(1001000) log-fetch-limit(4096)); };
    destination { file("{work}/out/lines" template("$MSGHDR$MSG\n") flush-lines(1000)); };
    flags(flow-control);
};
"#,
    },
];

/// The peers that are on `PATH`, the fastest first.
pub fn installed() -> impl Iterator<Item = &'static Peer> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    PEERS.iter().filter(move |peer| std::env::split_paths(&path).any(|dir| dir.join(peer.program).is_file()))
}

/// The syslog daemons among them.
pub fn for_syslog() -> impl Iterator<Item = &'static Peer> {
    installed().filter(|peer| !peer.for_syslog.is_empty())
}

impl Peer {
    /// Its scratch folder, with the folder `out`, and the command that runs it there.
    fn prepare(&self, configuration: &str) -> (TempDir, Command) {
        let work = scratch();
        let fill = |text: &str| text.replace("{work}", work.path().to_str().unwrap());
        fs::create_dir(work.path().join("out")).unwrap();
        fs::write(work.path().join("peer.conf"), fill(configuration)).unwrap();
        let mut command = Command::new(self.program);
        command.args(self.arguments.split(' ').map(fill));
        (work, command)
    }

    pub fn tail(&self, input: &Input) -> Cost {
        let (work, mut command) =
            self.prepare(&self.configuration.replace("{in}", input.dir.path().to_str().unwrap()));
        // A peer may drop carriage returns, so the last hundredth is not waited for.
        Process::start(&mut command).watch(TIME_LIMIT, |_| {
            visible_bytes(&work.path().join("out")) as f64 / (0.99 * input.bytes as f64)
        })
    }

    pub fn listening(&self, transport: &str, port: u16) -> (TempDir, Command) {
        let (module, options) = if transport == "tcp" {
            ("imptcp", r#"socketBacklog="4096""#)
        } else {
            ("imudp", r#"rcvbufSize="16m""#)
        };
        let values = [
            ("{transport}", transport),
            ("{port}", &port.to_string()),
            ("{module}", module),
            ("{options}", options),
        ];
        self.prepare(
            &values.iter().fold(self.for_syslog.to_owned(), |text, (name, value)| text.replace(name, value)),
        )
    }
}

/// Flume, Hadoop and Kafka are fetched by Maven.
pub fn has_java() -> bool {
    ["java", "mvn"].iter().all(|program| Command::new(program).arg("--version").output().is_ok())
}
