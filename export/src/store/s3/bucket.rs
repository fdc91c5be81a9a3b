//! Which bucket a path means, and all that is needed to reach it.

use std::cmp::Ordering;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flumen_component::{Entry, Environment, Place, Section, Severity, keep_secret};
use flumen_host::disk::Disk;
use flumen_wire::tls::{ClientKeys, Connector};
use hyper::HeaderMap;
use serde::{Deserialize, Serialize};

use super::credentials::{Credentials, Source};
use super::endpoint::Endpoint;
use super::settings::{self, ACCESS_KEY, Properties, SECRET_KEY, Settings};
use super::{Location, Parts, S3, security};
use crate::store::DEFAULT_CALL_TIMEOUT;
use crate::store::hdfs::site::{self, find_files};
use crate::store::root::Unusable;

/// A bucket, as a root of paths.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bucket {
    address: Address,
    /// It has the secrets, so it is absent from what the log gives back.
    #[serde(skip)]
    store: Option<Arc<S3>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Address {
    name: String,
    endpoint: Endpoint,
    site_files: Vec<String>,
    /// Only then may a later run that has no keys ask the instance for its role.
    uses_instance_role: bool,
}

/// All that a client is made from.
pub(super) struct Access {
    pub endpoint: Endpoint,
    pub credentials: Credentials,
    pub tls: Option<Connector>,
    /// For the request that begins an upload.
    pub headers: HeaderMap,
    pub is_conditional: bool,
    pub requester_pays: bool,
    pub buffer_dir: PathBuf,
    pub call_timeout: Duration,
}

impl Bucket {
    /// `own_keys` are a sink's, which win over `-D` and Hadoop's files. Nothing is asked of the network.
    pub(crate) fn resolve(
        location: &Location<'_>,
        own_keys: Properties,
        call_timeout: Duration,
        environment: &Environment,
    ) -> Result<Self, Unusable> {
        let mut in_uri = Properties::new();
        if let Some((id, key)) = location.decoded_keys() {
            location.keys.into_iter().chain([&*key]).for_each(keep_secret);
            if id.is_empty() || key.is_empty() {
                return Err(String::from("keys in a URI go before the bucket, as ACCESS:SECRET@").into());
            }
            in_uri.extend([(format!("fs.s3a.{ACCESS_KEY}"), id), (format!("fs.s3a.{SECRET_KEY}"), key)]);
        }
        location.check_bucket()?;
        let (name, site_files) = (location.bucket, find_files(environment));
        let (in_files, _) = site::read_some(&site_files, &environment.properties, settings::is_key)?;
        let layers = [in_files, environment.properties.clone(), own_keys, in_uri];
        let settings = Settings::new(name, &layers, settings::variables());
        let endpoint = Endpoint::choose(name, &settings)?;
        let access = Access::new(&settings, &endpoint, endpoint.is_amazons, call_timeout, environment)?;
        let uses_instance_role = access.credentials.source == Source::Instance;
        let address = Address { name: name.to_owned(), endpoint, site_files, uses_instance_role };
        Ok(Self { address, store: Some(Arc::new(S3::new(Ok(access)))) })
    }

    /// For a bucket that this host cannot reach. It is never connected to.
    pub(crate) fn stand_in(name: &str, cause: &str) -> Self {
        let endpoint = Endpoint { url: String::new(), region: String::new(), is_amazons: false };
        let address =
            Address { name: name.into(), endpoint, site_files: Vec::new(), uses_instance_role: false };
        Self { address, store: Some(Arc::new(S3::new(Err(cause.to_owned())))) }
    }

    /// The finished upload to `path`, which its store has made.
    pub(crate) fn parts(&self, path: &str) -> Option<Parts> {
        self.store.as_ref()?.parts(path)
    }

    /// Its store. One that comes from the log gets a new one, with the credentials that there are now.
    pub(crate) fn store(&self, disk: &Arc<dyn Disk>) -> Arc<S3> {
        self.store.clone().unwrap_or_else(|| {
            let access = self.access_anew(&Environment::bare(Arc::clone(disk), 0));
            Arc::new(S3::new(
                access.map_err(|cause| format!("no sink names this bucket any more, and {cause}")),
            ))
        })
    }

    fn access_anew(&self, environment: &Environment) -> Result<Access, Unusable> {
        let Address { name, endpoint, site_files, uses_instance_role } = &self.address;
        let (in_files, _) = site::read_some(site_files, &Properties::new(), settings::is_key)?;
        let settings = Settings::new(name, &[in_files], settings::variables());
        Access::new(&settings, endpoint, *uses_instance_role, DEFAULT_CALL_TIMEOUT, environment)
    }

    /// Whether both are one bucket. Amazon's have the same name by every endpoint.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.address.endpoint, &other.address.endpoint);
        self.address.name == other.address.name
            && (ours.url == theirs.url || ours.is_amazons && theirs.is_amazons)
    }

    /// How it is reached, for people to read.
    pub(crate) fn describe(&self) -> Option<String> {
        let Access { endpoint, credentials, .. } = self.store.as_ref()?.access.as_ref().ok()?;
        Some(format!(
            "{} in region {}, with {}",
            endpoint.url,
            endpoint.region,
            credentials.source.describe()
        ))
    }
}

impl Access {
    fn new(
        settings: &Settings,
        endpoint: &Endpoint,
        may_ask_instance: bool,
        call_timeout: Duration,
        environment: &Environment,
    ) -> Result<Self, Unusable> {
        settings.keep_secrets();
        let (headers, is_conditional) =
            (security::headers(settings)?, settings.switch("create.conditional.enabled")?);
        let requester_pays = settings.switch("requester.pays.enabled")?;
        let is_unexpanded = |name: &&str| settings.get(name).is_some_and(|value| value.contains("${"));
        if let Some(name) = [ACCESS_KEY, SECRET_KEY].into_iter().find(is_unexpanded) {
            return Err(Unusable::OnThisHost(format!("fs.s3a.{name} refers to something that is not set")));
        }
        let credentials = Credentials::choose(settings, may_ask_instance)?;
        let needs_tls = endpoint.url.starts_with("https:")
            || matches!(credentials.source, Source::WebIdentity | Source::Container);
        // Hadoop's own default refers to `hadoop.tmp.dir`, which only its jars define.
        let buffer_dir = settings.get("buffer.dir").and_then(|dirs| dirs.split(',').next());
        let buffer_dir = buffer_dir.filter(|dir| !dir.contains("${")).map(|dir| PathBuf::from(dir.trim()));
        Ok(Self {
            endpoint: endpoint.clone(),
            credentials,
            tls: needs_tls.then(|| connector(settings, environment)).transpose()?,
            headers,
            is_conditional: is_conditional.unwrap_or(true),
            requester_pays: requester_pays.unwrap_or(false),
            // Not `/tmp`, which is memory on many systems.
            buffer_dir: buffer_dir
                .or(std::env::var_os("TMPDIR").map(PathBuf::from))
                .unwrap_or("/var/tmp".into()),
            call_timeout,
        })
    }
}

/// Trusts `AWS_CA_BUNDLE`, or else what any other client of this process trusts.
fn connector(settings: &Settings, environment: &Environment) -> Result<Connector, Unusable> {
    let place = Place { file: Path::new("").into(), line: 0 };
    let keys = [("ssl", "true")]
        .into_iter()
        .chain(settings.variable("AWS_CA_BUNDLE").map(|path| ("truststore", path)));
    let entries =
        keys.map(|(key, value)| (key.into(), Entry { value: value.into(), place: place.clone() })).collect();
    let mut problems = Vec::new();
    let mut section = Section::new(String::new(), &entries, place, &mut problems);
    let connector =
        ClientKeys::read(&mut section).and_then(|keys| keys.connector(&mut section, environment)?);
    connector.ok_or_else(|| {
        let problem = problems.iter().find(|problem| problem.severity == Severity::Error);
        let cause = problem.map(|problem| format!("{} {}", problem.key, problem.message)).unwrap_or_default();
        Unusable::OnThisHost(format!(
            "TLS needs AWS_CA_BUNDLE or javax.net.ssl.trustStore to be right: {cause}"
        ))
    })
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3a://{}", self.address.name)
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl PartialEq for Bucket {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl Eq for Bucket {}

impl PartialOrd for Bucket {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Bucket {
    fn cmp(&self, other: &Self) -> Ordering {
        self.address.cmp(&other.address)
    }
}
