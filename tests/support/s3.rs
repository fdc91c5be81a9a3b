//! SeaweedFS through `tests/s3/seaweed.sh`, and `curl` as its client.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/s3/seaweed.sh");

/// That of every access key.
pub const SECRET: &str = "change/it+now";

/// It ends with this process, whose end closes its standard input.
pub static SERVER: LazyLock<Server> = LazyLock::new(Server::start);

pub struct Server {
    /// `host:port`, for HTTP.
    pub address: String,
    pub secure_address: String,
    pub certificate: String,
    _script: Child,
}

impl Server {
    fn start() -> Self {
        // Below the ports that the system hands out, so that no other test takes one meanwhile.
        let is_free =
            |first: &u16| (*first..first + 9).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        let port = std::iter::repeat_with(|| fastrand::u16(12_000..19_000)).find(is_free).unwrap();
        let mut command = Command::new(SCRIPT);
        command.args(["server", &port.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = command.spawn().unwrap();
        let line = BufReader::new(script.stdout.take().unwrap()).lines().next();
        Self {
            address: format!("127.0.0.1:{port}"),
            secure_address: format!("127.0.0.1:{}", port + 1),
            certificate: line.expect("SeaweedFS has not started").unwrap(),
            _script: script,
        }
    }
}

/// The keys that send the sink `k` to `path` on the server at `address`.
pub fn sink_keys(path: &str, address: &str) -> String {
    format!(
        "sinks.k.hdfs.path = {path}
         sinks.k.fs.s3a.endpoint = http://{address}
         sinks.k.fs.s3a.access.key = writer
         sinks.k.fs.s3a.secret.key = {SECRET}"
    )
}

pub struct Bucket {
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Upload {
    pub key: String,
    pub id: String,
}

impl Bucket {
    /// A name that the server does not have yet.
    pub fn missing() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Self { name: format!("logs-{}", COUNT.fetch_add(1, Ordering::Relaxed)) }
    }

    pub fn new() -> Self {
        let bucket = Self::missing();
        bucket.create();
        bucket
    }

    pub fn create(&self) {
        curl(&["-X", "PUT", &self.url("")]);
    }

    /// With these keys, the sink `k` writes into the folder `out`.
    pub fn sink_keys(&self, address: &str) -> String {
        sink_keys(&format!("s3a://{}/out", self.name), address)
    }

    pub fn url(&self, key: &str) -> String {
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        format!("http://{}/{}/{}", SERVER.address, self.name, String::from_iter(key.bytes().map(escape)))
    }

    /// Of all its objects, sorted.
    pub fn keys(&self) -> Vec<String> {
        let listing = curl_text(&[&format!("{}?list-type=2&max-keys=10000", self.url(""))]);
        assert!(listing.contains("<IsTruncated>false"));
        let mut keys = elements(&listing, "Key");
        keys.sort();
        keys
    }

    /// The same without the records of exports.
    pub fn files(&self) -> Vec<String> {
        self.keys().into_iter().filter(|key| !key.contains("_flumen-")).collect()
    }

    /// The objects, joined.
    pub fn read(&self, keys: &[String]) -> Vec<u8> {
        let urls: Vec<_> = keys.iter().map(|key| self.url(key)).collect();
        urls.chunks(100).flat_map(|urls| curl(&Vec::from_iter(urls.iter().map(String::as_str)))).collect()
    }

    pub fn output(&self) -> String {
        String::from_utf8(self.read(&self.files())).unwrap()
    }

    pub fn put(&self, key: &str, text: &str) {
        curl(&["-X", "PUT", "--data-binary", text, &self.url(key)]);
    }

    pub fn remove(&self, key: &str) {
        curl(&["-X", "DELETE", &self.url(key)]);
    }

    pub fn uploads(&self) -> Vec<Upload> {
        let listing = curl_text(&[&format!("{}?uploads=", self.url(""))]);
        let pairs = elements(&listing, "Key").into_iter().zip(elements(&listing, "UploadId"));
        let mut uploads: Vec<_> = pairs.map(|(key, id)| Upload { key, id }).collect();
        uploads.sort_by_key(|upload| upload.key.clone());
        uploads
    }

    pub fn begin(&self, key: &str) -> Upload {
        let reply = curl_text(&["-X", "POST", &format!("{}?uploads=", self.url(key))]);
        Upload { key: key.to_owned(), id: elements(&reply, "UploadId").remove(0) }
    }

    /// With all the parts that it has.
    pub fn complete(&self, upload: &Upload) {
        let url = format!("{}?uploadId={}", self.url(&upload.key), upload.id);
        let parts = (elements(&curl_text(&[&url]), "ETag").into_iter().zip(1..)).map(|(etag, number)| {
            format!("<Part><ETag>{etag}</ETag><PartNumber>{number}</PartNumber></Part>")
        });
        let body = format!("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", String::from_iter(parts));
        curl(&["--data-binary", &body, &url]);
    }

    pub fn abort(&self, upload: &Upload) {
        curl(&["-X", "DELETE", &format!("{}?uploadId={}", self.url(&upload.key), upload.id)]);
    }
}

/// A signed request of the administrator's, which must succeed.
pub fn curl(arguments: &[&str]) -> Vec<u8> {
    let output = Command::new("curl")
        .args(["-sS", "--fail-with-body", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"])
        .args(["-u", &format!("admin:{SECRET}"), "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{arguments:?}: {}",
        String::from_utf8_lossy(&[output.stderr, output.stdout].concat())
    );
    output.stdout
}

pub fn curl_text(arguments: &[&str]) -> String {
    String::from_utf8(curl(arguments)).unwrap()
}

fn elements(xml: &str, name: &str) -> Vec<String> {
    let open = format!("<{name}>");
    xml.split(&open).skip(1).map(|rest| rest.split('<').next().unwrap().replace("&amp;", "&")).collect()
}
