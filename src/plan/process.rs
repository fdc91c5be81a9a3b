//! The facts of the process that a configuration is to run in.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flumen_component::{Environment, Value, Zone};
use flumen_host::disk::OsDisk;
use jiff::tz::TimeZone;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Invalid;
use crate::cli::SystemProperties;

/// Descriptors for the standard streams, signals and listings, and for each log and its readers.
const FIXED_DESCRIPTORS: usize = 14;
const DESCRIPTORS_PER_COMPONENT: usize = 4;

pub(crate) struct Process {
    pub conf_dir: Option<PathBuf>,
    pub properties: SystemProperties,
}

impl Process {
    /// What each of so many components may know and use.
    pub(crate) fn environment(&self, components: usize) -> Result<Environment, Invalid> {
        Ok(Environment {
            disk: Arc::new(OsDisk),
            zone: self.zone()?,
            home: self.properties.get("user.home").map(PathBuf::from),
            conf_dir: self.conf_dir.as_deref().map(absolute).transpose()?,
            properties: self.properties.clone().into_iter().collect(),
            is_check: false,
            max_open_files: share_of_descriptors(components),
        })
    }

    /// A system property that is set and not empty.
    pub(crate) fn property<T: Value>(&self, name: &str) -> Result<Option<T>, Invalid> {
        let value = self.properties.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
        value.map(T::parse).transpose().map_err(|message| Invalid(format!("-D{name}: {message}")))
    }

    pub(super) fn zone(&self) -> Result<Zone, Invalid> {
        self.property("user.timezone")?.map_or_else(system_zone, Ok)
    }
}

/// `TZ` is read as Java reads it, where `GMT+8` lies east. A host with no zone at all is on UTC.
fn system_zone() -> Result<Zone, Invalid> {
    match (env::var("TZ").ok().filter(|id| !id.is_empty()), TimeZone::try_system()) {
        (Some(id), system) => Zone::parse(&id)
            .or_else(|message| system.map(Zone).map_err(|_| Invalid(format!("TZ: {message}")))),
        (None, system) => Ok(Zone(system.unwrap_or(TimeZone::UTC))),
    }
}

pub(super) fn absolute(path: &Path) -> Result<PathBuf, Invalid> {
    PathBuf::parse(&path.to_string_lossy()).map_err(Invalid)
}

/// Raises the limit on open files as the JVM does, and divides it.
fn share_of_descriptors(components: usize) -> usize {
    let hard = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    (limit.saturating_sub(FIXED_DESCRIPTORS + DESCRIPTORS_PER_COMPONENT * components) / components.max(1))
        .max(4)
}
