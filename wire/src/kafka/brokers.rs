//! Where a cluster is first reached.

use std::fmt::{self, Display};

use flumen_component::{Key, Section, Value, settings};

use super::or_old;

const SERVERS: &str = "kafka.bootstrap.servers";
const ZOOKEEPER: &str = "zookeeperConnect";

settings! {
    struct Declared {
        /// Some of the cluster's brokers, separated by commas. The old name `brokerList` works too.
        _servers: Brokers = "kafka.bootstrap.servers",
    }
}

/// A list of `host:port`. It is shown as librdkafka takes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Brokers(Vec<String>);

impl Brokers {
    /// The key that [`Self::read`] reads.
    pub const KEYS: &[Key] = Declared::KEYS;

    /// Reads the brokers under their new name or their old one.
    pub fn read(section: &mut Section<'_>) -> Option<Self> {
        section.ignore(ZOOKEEPER);
        match or_old(section, SERVERS, "brokerList")? {
            Some(brokers) => Some(brokers),
            None if section.is_set(ZOOKEEPER) => section.refuse(
                ZOOKEEPER,
                format_args!(
                    "brokers are not looked up in ZooKeeper; set {SERVERS} to host:port of one or more"
                ),
            ),
            None => Declared::read(section).map(|declared| declared._servers),
        }
    }
}

impl Value for Brokers {
    const TYPE: &'static str = "host:port list";

    fn parse(text: &str) -> Result<Self, String> {
        let listed = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty());
        let brokers = listed.map(address).collect::<Result<Vec<_>, _>>()?;
        if brokers.is_empty() { Err("names no broker".into()) } else { Ok(Self(brokers)) }
    }
}

fn address(entry: &str) -> Result<String, String> {
    // Java's client drops a listener's name. librdkafka would take it for the security protocol.
    let address = entry.split_once("://").map_or(entry, |(_, address)| address);
    let is_host = |host: &str| {
        !host.is_empty()
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._%:[]".contains(&byte))
    };
    match address.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0) => {
            Ok(address.to_owned())
        }
        _ => Err(format!("{entry:?} is not a host and a port, such as kafka1:9092")),
    }
}

impl Display for Brokers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}
