//! A folder's record: which events of one log each exported file in it holds.
//!
//! It is never changed, only succeeded by one that says more, so a crash can leave two. A file is in
//! the record before it gets its name, and stays in it when it is gone.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result, bail};
use flumen_wal::{LogId, OffsetSet};

use crate::store::{Root, Store, Upload};

const MAGIC: &[u8; 8] = b"FLUMENEX";
const VERSION: u32 = 1;
const DRAFT_SUFFIX: &str = ".tmp";

/// Two bytes for each event of a folder of 500 million, which another bucket's keep apart.
const MAX_BYTES: u64 = 1 << 30;

/// For each name, its epochs with their offsets.
type Files = BTreeMap<String, Vec<(u64, OffsetSet)>>;

pub(super) struct Record {
    pub files: Files,
    /// The folder, a slash, and what the names of this log's records begin with.
    stem: String,
    /// Where it is stored.
    paths: Vec<String>,
}

/// A record's successor, which has yet to get its name.
pub(super) struct Draft {
    path: String,
}

impl Record {
    pub(super) const PREFIX: &str = "_flumen-";

    pub(super) fn stem(log: LogId, folder: &str) -> String {
        format!("{}/{}{log}-", folder.trim_end_matches('/'), Self::PREFIX)
    }

    /// Reads the records among the `names` of a folder. One that is damaged is an error, unless `is_lenient`.
    pub(super) fn read(
        log: LogId,
        root: &Root,
        store: &dyn Store,
        folder: &str,
        names: &[String],
        is_lenient: bool,
    ) -> Result<Self> {
        let mut record = Self { files: Files::new(), stem: Self::stem(log, folder), paths: Vec::new() };
        for path in names.iter().map(|name| format!("{}/{name}", folder.trim_end_matches('/'))) {
            if path.starts_with(&record.stem) && !path.ends_with(DRAFT_SUFFIX) {
                let context = || format!("cannot read {root}{path}");
                match decode(&store.read(&path, MAX_BYTES).with_context(context)?).with_context(context)? {
                    Some(files) => record.files.extend(files),
                    None if is_lenient => {}
                    None => bail!("{root}{path} is damaged; remove it, or use --force"),
                }
                record.paths.push(path);
            }
        }
        Ok(record)
    }

    pub(super) fn is_draft(&self, name: &str) -> bool {
        name.starts_with(crate::store::split(&self.stem).1) && name.ends_with(DRAFT_SUFFIX)
    }

    /// Writes a successor. Finish the upload, and then [`Self::install`] it.
    pub(super) fn draft(&self, store: &dyn Store) -> Result<(Draft, Box<dyn Upload>)> {
        let path = format!("{}{:016x}", self.stem, flumen_host::random());
        let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &postcard::to_stdvec(&self.files)?].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let suffix = if store.as_s3().is_some() { "" } else { DRAFT_SUFFIX };
        let mut upload = store.create(&format!("{path}{suffix}"))?;
        upload.write_all(&bytes)?;
        Ok((Draft { path }, upload))
    }

    pub(super) fn install(&mut self, Draft { path }: Draft, store: &dyn Store) -> Result<()> {
        match store.as_s3() {
            Some(s3) => s3.complete_or_fail(&[&path])?,
            None => store.rename(&format!("{path}{DRAFT_SUFFIX}"), &path)?,
        }
        store.sync_folder(crate::store::split(&path).0, "record-name")?;
        Ok(std::mem::replace(&mut self.paths, vec![path])
            .iter()
            .try_for_each(|earlier| store.remove(earlier))?)
    }
}

/// `None` if it is damaged.
fn decode(bytes: &[u8]) -> Result<Option<Files>> {
    let whole =
        bytes.split_last_chunk().filter(|(bytes, crc)| crc32fast::hash(bytes) == u32::from_le_bytes(**crc));
    let Some((version, content)) =
        whole.and_then(|(bytes, _)| bytes.strip_prefix(MAGIC)?.split_first_chunk())
    else {
        return Ok(None);
    };
    match u32::from_le_bytes(*version) {
        VERSION => Ok(postcard::from_bytes(content).ok()),
        version => bail!("it has format version {version}, which needs a newer release"),
    }
}
