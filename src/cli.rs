//! The command line: `flume-ng`'s, and a little more.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::tools::{self, Format, LogOptions};
use crate::{avro_client, crash_test};

/// Java's system properties, from `-Dname=value`.
pub(crate) type SystemProperties = HashMap<String, String>;

/// Ships logs into HDFS through a durable write-ahead log, from Apache Flume configurations.
#[derive(Debug, Parser)]
#[command(
    name = "flumen",
    version,
    after_help = "-Dname=value sets a system property, such as user.timezone. \
    Other JVM flags are accepted and change nothing."
)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub launcher: Launcher,
    #[command(subcommand)]
    pub command: Command,
}

/// The flags of Flume's start script, which may stand anywhere.
#[derive(Debug, Args)]
pub(crate) struct Launcher {
    /// The folder with flume-env.sh and Hadoop's XML files
    #[arg(short, long, global = true, value_name = "DIR", overrides_with = "conf")]
    pub conf: Option<PathBuf>,
    /// Starts nothing and changes nothing: says what would be done
    #[arg(short, long, global = true, alias = "dryrun")]
    pub dry_run: bool,
    #[arg(short = 'C', long, global = true, hide = true)]
    pub classpath: Vec<String>,
    #[arg(long, global = true, hide = true)]
    plugins_path: Vec<OsString>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Runs an agent
    #[command(alias = "node")]
    Agent {
        #[command(flatten)]
        options: AgentOptions,
        /// Opens no listener, reads the other sources to their present end, delivers everything and exits
        #[arg(long)]
        drain: bool,
    },
    /// Validates a configuration and shows its flow, without network or writes
    Check {
        #[command(flatten)]
        options: AgentOptions,
    },
    /// Appends the lines of standard input to a log; exit 0 means that they are durable
    Append {
        #[command(flatten)]
        options: LogOptions,
        /// With json, it reads what replay prints, and keeps headers and times
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        format: Format,
    },
    /// Sends the lines of a file, a folder or standard input to an agent; exit 0 means that all have arrived
    AvroClient(avro_client::Options),
    /// Prints the events of a log, from an offset or a time
    Replay(tools::ReplayOptions),
    /// Writes the events of a span of time into files, as far as they are missing there
    Export(tools::ExportOptions),
    /// Shows backlog, lag and errors, whether the agent is running or not
    Status(tools::StatusOptions),
    /// Shows how far a channel has delivered, or rewinds or skips that
    Cursor(tools::CursorOptions),
    /// Lists, shows, resends or drops the events that a sink has given up on
    DeadLetters(tools::LettersOptions),
    /// Checks every byte of a log, and exits with 1 if any is damaged
    Verify(LogOptions),
    /// Takes the damage out of a log, and keeps its bytes aside
    Repair(LogOptions),
    /// Crashes agents of its own, real or simulated, and counts the lines lost, repeated and torn
    CrashTest(crash_test::Options),
    /// Prints the version
    Version,
}

#[derive(Debug, Default, Args)]
pub(crate) struct AgentOptions {
    /// The agent to run; may be left out if the file has only one
    #[arg(short, long, value_name = "AGENT")]
    pub name: Option<String>,
    /// A Flume properties file; of several, the later value wins
    #[arg(short = 'f', long, value_name = "FILE", required_unless_present = "conf_uri")]
    pub conf_file: Vec<PathBuf>,
    /// The same as a file: URI; hides --conf-file
    #[arg(short = 'u', long, value_name = "URI", value_parser = file_uri)]
    pub conf_uri: Vec<PathBuf>,
    /// Keeps each channel's log in DIR/<channel>
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// Reloads the configuration on SIGHUP only, and not when its file changes
    #[arg(long)]
    pub no_reload_conf: bool,
    /// How often to look whether the file has changed [default: 1]
    #[arg(short = 'i', long, value_name = "SECONDS")]
    pub poll_interval: Option<u64>,

    #[arg(short, long, hide = true)]
    backup_directory: Option<OsString>,
    #[arg(short = 'z', long = "zkConnString", hide = true, value_parser = no_remote_configuration)]
    zookeeper: Option<String>,
    #[arg(short = 'p', long = "zkBasePath", hide = true, value_parser = no_remote_configuration)]
    zookeeper_path: Option<String>,
    #[arg(short = 'a', long, aliases = ["conf-provider", "conf-user", "conf-password"], hide = true, value_parser = no_remote_configuration)]
    auth_provider: Option<String>,
}

impl AgentOptions {
    pub(crate) fn of(conf_file: Vec<PathBuf>, name: Option<String>, data_dir: Option<PathBuf>) -> Self {
        Self { name, conf_file, data_dir, ..Self::default() }
    }

    pub(crate) fn files(&self) -> &[PathBuf] {
        if self.conf_uri.is_empty() { &self.conf_file } else { &self.conf_uri }
    }
}

fn no_remote_configuration(_: &str) -> Result<String, &'static str> {
    Err("a configuration can only be read from a file; save it as one, and pass that with --conf-file")
}

fn file_uri(uri: &str) -> Result<PathBuf, &'static str> {
    match uri.strip_prefix("file://").or_else(|| uri.strip_prefix("file:")) {
        Some(path) => Ok(path.into()),
        None if uri.contains(':') => no_remote_configuration(uri).map(PathBuf::from),
        None => Ok(uri.into()),
    }
}

impl Cli {
    /// Reads the process's arguments, or exits with 2.
    pub(crate) fn from_env() -> (Self, SystemProperties) {
        let mut properties = SystemProperties::new();
        let arguments = std::env::args_os()
            .filter(|argument| !take_jvm_flag(&argument.to_string_lossy(), &mut properties));
        let arguments: Vec<_> = arguments.map(with_two_dashes).collect();
        (Self::parse_from(arguments), properties)
    }
}

/// Returns whether `argument` is for the JVM.
pub(crate) fn take_jvm_flag(argument: &str, properties: &mut SystemProperties) -> bool {
    if let Some(property) = argument.strip_prefix("-D") {
        let (name, value) = property.split_once('=').unwrap_or((property, ""));
        properties.insert(name.to_owned(), value.to_owned());
    }
    ["-D", "-X", "-agentlib", "-agentpath", "-javaagent"].iter().any(|flag| argument.starts_with(flag))
}

/// Flume's parser also takes a long flag after one dash, and many start scripts rely on that.
fn with_two_dashes(argument: OsString) -> OsString {
    const LONG: [&str; 16] = [
        "name",
        "conf",
        "conf-file",
        "conf-uri",
        "no-reload-conf",
        "poll-interval",
        "backup-directory",
        "zkConnString",
        "zkBasePath",
        "host",
        "port",
        "rpcProps",
        "filename",
        "dirname",
        "headerFile",
        "help",
    ];
    match argument.to_str().and_then(|argument| argument.strip_prefix('-')) {
        Some(flag) if LONG.contains(&flag.split('=').next().unwrap_or(flag)) => format!("--{flag}").into(),
        Some("prov" | "user" | "pwd") => "--auth-provider".into(),
        _ => argument,
    }
}
