//! Any bytes as Hadoop's site files, which can include each other as `a` and `b`.

#![no_main]

#[expect(dead_code, unused_imports, reason = "the sink uses more of it")]
#[path = "../../export/src/store/hdfs/site/mod.rs"]
mod site;
#[path = "../../export/src/store/uri.rs"]
mod store;

use std::fs;

use libfuzzer_sys::{Corpus, fuzz_target};
use site::{Properties, Site};

/// Whether a slash, other than a tag's, could make it name a file outside its folder.
fn may_leave_its_folder(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes).replace('\0', "");
    text.contains("&#") || text.replace("</", "").replace("/>", "").contains('/')
}

fuzz_target!(|bytes: &[u8]| -> Corpus {
    if may_leave_its_folder(bytes) {
        return Corpus::Reject;
    }
    let dir = tempfile::tempdir().unwrap();
    for (name, content) in ["a", "b"].into_iter().zip(bytes.splitn(2, |byte| *byte == b'|')) {
        fs::write(dir.path().join(name), content).unwrap();
    }
    let system = Properties::from([("p".to_owned(), "${fs.defaultFS}".to_owned())]);
    let Ok(site) = Site::read(&[dir.path().join("a").display().to_string()], &system) else {
        return Corpus::Keep;
    };
    for value in site.settings.values() {
        assert!(!value.is_empty() && value.trim() == value);
        for authority in [value, store::split_uri(value).1] {
            if let Some((host, port)) = store::split_authority(authority) {
                assert_eq!(port.map_or(host.to_owned(), |port| format!("{host}:{port}")), authority);
            }
        }
    }
    Corpus::Keep
});
