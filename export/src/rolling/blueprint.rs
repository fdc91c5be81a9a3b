//! All that says which files a rolling writer makes.

use std::path::PathBuf;
use std::sync::Arc;

use flumen_component::{Environment, Value};

use super::{Naming, Roll};
use crate::format::Format;
use crate::store::{Root, Store, split_uri};
use crate::template::{Clock, Router, Template};

/// Where files go, and what they are like.
#[derive(Clone)]
pub(crate) struct Destination {
    pub root: Root,
    pub store: Arc<dyn Store>,
    pub naming: Naming,
    pub roll: Roll,
    pub format: Format,
}

/// The folders, names, limits and format of rolling files.
#[derive(Clone)]
pub struct Blueprint {
    pub(crate) router: Router,
    pub(crate) destination: Destination,
    /// Beyond this many buckets with events, the least recently used ones roll.
    pub(crate) max_buckets: usize,
    pub(crate) max_open_files: usize,
}

impl Blueprint {
    /// Files in a local folder or under a URI, either with escapes.
    pub fn for_folder(folder: &str, format: Format, environment: &Environment) -> Result<Self, String> {
        if folder.trim().is_empty() {
            return Err("is empty".into());
        }
        let (root, template) = if folder.contains("://") || split_uri(folder).0.eq_ignore_ascii_case("file") {
            let (root, path) = Root::split(folder, environment)?;
            let template = root.template(&path)?;
            (root, template)
        } else if folder.starts_with('/') {
            (Root::Local, Template::parse(folder)?)
        } else {
            (
                Root::Local,
                Template::literal(&PathBuf::parse(".")?.to_string_lossy()).join(Template::parse(folder)?),
            )
        };
        let suffix = format.telling_extension();
        Ok(Self::plain(root, template.join(Template::literal("FlumeData")), suffix, format, environment))
    }

    /// A path like those of its final files, if they are local and all in one folder.
    pub fn local_example(&self) -> Option<PathBuf> {
        let Destination { root, naming, .. } = &self.destination;
        Some(
            format!("{}.1{}", self.router.fixed_path().filter(|_| *root == Root::Local)?, naming.suffix)
                .into(),
        )
    }

    /// With the `hdfs` sink's defaults for all the rest. `stem` gives the folder and the file prefix.
    pub(crate) fn plain(
        root: Root,
        stem: Template,
        suffix: String,
        format: Format,
        environment: &Environment,
    ) -> Self {
        let clock = Clock { zone: environment.zone.0.clone(), rounding: None, ignores_header: false };
        let (store, naming) = (root.store(&environment.disk, None), Naming::with_suffix(suffix));
        Self {
            router: Router::new(stem, clock, root.allows_colons()),
            destination: Destination { root, store, naming, roll: Roll::DEFAULT, format },
            max_buckets: 5000,
            max_open_files: environment.max_open_files,
        }
    }
}
