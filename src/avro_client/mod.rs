//! `flumen avro-client`: the lines of a file, a folder or standard input, to an agent.

mod courier;
mod folder;
mod properties;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use flumen_component::Printable;

use crate::plan::Process;
use crate::words::{count, print};
use courier::Courier;

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// The agent's name or address
    #[arg(short = 'H', long, required_unless_present = "rpc_props")]
    host: Option<String>,
    /// The port of its avro source
    #[arg(short, long, required_unless_present = "rpc_props")]
    port: Option<u16>,
    /// A file with the keys of an avro sink, such as hosts, ssl or client.type; it wins over -H and -p
    #[arg(short = 'P', long = "rpcProps", value_name = "FILE")]
    rpc_props: Option<PathBuf>,
    /// Sends this file, and not standard input
    #[arg(short = 'F', long, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// Sends the files of this folder, oldest first, and adds .COMPLETED to the name of each once it has arrived
    #[arg(long, value_name = "DIR", conflicts_with = "filename")]
    dirname: Option<PathBuf>,
    /// A properties file with headers for every event
    #[arg(short = 'R', long = "headerFile", value_name = "FILE")]
    header_file: Option<PathBuf>,
    /// Gives up once attempts have failed for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    retry_seconds: u32,
}

pub(crate) fn run(options: Options, process: &Process) -> Result<()> {
    let (sink, headers) = (properties::sink(&options, process)?, properties::headers(&options)?);
    let destination = Printable(sink.destination());
    let mut courier = Courier::start(sink, headers, options.retry_seconds)?;
    let outcome = send(&options, &mut courier);
    let sent = format!("{} to {destination}", count(courier.finish(), "event"));
    outcome.with_context(|| format!("stopped after sending {sent}"))?;
    // They have arrived, and a failure here would only make a script send them again.
    let _ = print(format_args!("sent {sent}\n"));
    Ok(())
}

fn send(options: &Options, courier: &mut Courier) -> Result<()> {
    let cannot_send = |path: &Path| format!("cannot send {}", path.display());
    match (&options.filename, &options.dirname) {
        (_, Some(dir)) => folder::waiting_files(dir)
            .with_context(|| cannot_send(dir))?
            .iter()
            .try_for_each(|path| folder::complete(path, courier).with_context(|| cannot_send(path))),
        (Some(path), _) => courier.send(File::open(path).with_context(|| cannot_send(path))?),
        (None, None) => courier.send(io::stdin()),
    }
}
