//! S3's calls.
//!
//! `object_store` finds the credentials and signs. It cannot list uploads or complete one on a
//! condition, so those requests are put together here. Its retries are off: they would begin a second
//! upload unnoticed, and hide whether a completion has been sent before.

use std::io::ErrorKind;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use flumen_component::jittered;
use hyper::header::{CONTENT_LENGTH, IF_NONE_MATCH};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, StatusCode};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer};
use object_store::client::HttpService;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{Attribute, ClientOptions, ObjectStoreExt, PutMultipartOptions, PutPayload, RetryConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use roxmltree::{Document, Node};

use super::bucket::Access;
use super::credentials::Source;
use super::endpoint::Endpoint;
use super::fault::{Fault, field};
use super::http::{MaxReplyBytes, Transport, lock};

const MAX_KEY_BYTES: usize = 1024;

/// The metadata by which an object is known to come from a certain upload.
const MARK: &str = "flumen-upload";

/// S3 fails a share of all requests, and a failure here costs every open file.
const PAUSES: [Duration; 3] = [Duration::from_millis(20), Duration::from_millis(200), Duration::from_secs(1)];

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

pub(super) type Result<T> = std::result::Result<T, Fault>;

pub(super) struct Client {
    store: AmazonS3,
    /// The same, with the headers that only the beginning of an upload may have.
    beginner: AmazonS3,
    transport: Transport,
    endpoint: Endpoint,
    is_anonymous: bool,
    requester_pays: bool,
    is_conditional: bool,
    pub call_timeout: Duration,
    last_timeout: Mutex<Option<(Instant, Fault)>>,
}

/// An upload that is neither complete nor aborted.
pub(super) struct Unfinished {
    pub path: String,
    pub id: String,
}

/// The key of an absolute path.
pub(super) fn key(path: &str) -> Result<Path> {
    let refusal = |cause: &str| Fault::new(ErrorKind::InvalidFilename, cause);
    // No listing could show these two, since XML has no way to.
    if path.len() > MAX_KEY_BYTES + 1 || path.contains(['\u{fffe}', '\u{ffff}']) {
        return Err(refusal("a key can have 1,024 bytes, and only the characters of XML"));
    }
    Path::parse(path).map_err(|error| refusal(&error.to_string()))
}

impl Client {
    pub(super) fn new(access: &Access) -> Result<Self> {
        let transport = Transport::new(access.tls.clone(), access.call_timeout);
        let builder = (access.credentials.apply(AmazonS3Builder::new()))
            // The URL has the bucket already, which this style takes for granted.
            .with_virtual_hosted_style_request(true)
            .with_bucket_name("unused")
            .with_endpoint(&access.endpoint.url)
            .with_region(&access.endpoint.region)
            .with_request_payer(access.requester_pays)
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_http_connector(transport.clone());
        let store = builder.clone().build()?;
        let options = ClientOptions::new().with_default_headers(access.headers.clone());
        Ok(Self {
            beginner: builder
                .with_credentials(store.credentials().clone())
                .with_client_options(options)
                .build()?,
            store,
            transport,
            endpoint: access.endpoint.clone(),
            is_anonymous: access.credentials.source == Source::Anonymous,
            requester_pays: access.requester_pays,
            is_conditional: access.is_conditional,
            call_timeout: access.call_timeout,
            last_timeout: Mutex::default(),
        })
    }

    /// Repeats a call a few times, while its failures are of the kind that passes.
    pub(super) async fn persist<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        let mut pauses = PAUSES.into_iter();
        loop {
            match (call().await, pauses.next()) {
                (Err(fault), Some(pause)) if fault.is_passing => tokio::time::sleep(jittered(pause)).await,
                (Err(fault), _) if fault.kind == ErrorKind::TimedOut => {
                    *lock(&self.last_timeout) = Some((Instant::now(), fault.clone()));
                    return Err(fault);
                }
                (outcome, _) => return outcome,
            }
        }
    }

    /// Fails those who were waiting while another call timed out, or each would take as long again.
    pub(super) fn check_since(&self, asked_at: Instant) -> Result<()> {
        let timeout = lock(&self.last_timeout).clone().filter(|(at, _)| *at > asked_at);
        timeout.map_or(Ok(()), |(_, fault)| Err(fault))
    }

    /// Returns the upload's id. It is tried once: after a failure, there may be an upload all the same.
    pub(super) async fn begin(&self, path: &str, mark: &str) -> Result<String> {
        let (key, attributes) =
            (key(path)?, [(Attribute::Metadata(MARK.into()), mark.to_owned())].into_iter().collect());
        if !self.is_anonymous {
            // First, so that a failure is not taken for the bucket's.
            self.store.credentials().get_credential().await.map_err(Fault::of_credentials)?;
        }
        Ok(self
            .beginner
            .create_multipart_opts(&key, PutMultipartOptions { attributes, ..Default::default() })
            .await?)
    }

    /// Returns the part's ETag.
    pub(super) async fn put_part(
        &self,
        path: &str,
        id: &String,
        index: usize,
        bytes: PutPayload,
    ) -> Result<String> {
        let key = key(path)?;
        self.persist(|| async { Ok(self.store.put_part(&key, id, index, bytes.clone()).await?.content_id) })
            .await
    }

    /// Makes the object, unless there is one. It is tried once.
    pub(super) async fn complete(&self, path: &str, id: &str, etags: &[String]) -> Result<()> {
        let mut request = self.request(Method::POST, path, &[("uploadId", id)]);
        if self.is_conditional {
            request = request.header(IF_NONE_MATCH, "*");
        } else if self.mark_of(path).await?.is_some() {
            return Err(Fault::new(ErrorKind::AlreadyExists, "the name is taken"));
        }
        let parts = etags.iter().zip(1..).map(|(etag, number)| {
            let etag = etag.replace('&', "&amp;").replace('<', "&lt;");
            format!("<Part><ETag>{etag}</ETag><PartNumber>{number}</PartNumber></Part>")
        });
        let body = format!("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", String::from_iter(parts));
        let reply = self.send(request.header(CONTENT_LENGTH, body.len()), body).await?;
        read_xml(&reply, "CompleteMultipartUploadResult", |_| ())
    }

    /// Ends an upload, if it is still there.
    pub(super) async fn abort(&self, path: &str, id: &String) -> Result<()> {
        let key = key(path)?;
        match self.persist(|| async { Ok(self.store.abort_multipart(&key, id).await?) }).await {
            Err(fault) if matches!(&*fault.code, "NoSuchUpload" | "NoSuchBucket") => Ok(()),
            outcome => outcome,
        }
    }

    /// Those whose paths begin with `start`, whoever has begun them.
    pub(super) async fn uploads(&self, start: &str) -> Result<Vec<Unfinished>> {
        key(start)?;
        let (mut uploads, mut markers) = (Vec::new(), [String::new(), String::new()]);
        loop {
            let mut query = vec![("prefix", &start[1..]), ("uploads", "")];
            let names = ["key-marker", "upload-id-marker"].into_iter();
            query.extend(
                names.zip(markers.iter().map(String::as_str)).filter(|(_, marker)| !marker.is_empty()),
            );
            let ask = || async {
                let reply = self.send(self.request(Method::GET, "/", &query), String::new()).await?;
                read_xml(&reply, "ListMultipartUploadsResult", read_uploads)
            };
            let (page, next) = match self.persist(ask).await {
                Err(fault) if fault.code == "NoSuchBucket" => return Ok(Vec::new()),
                page => page?,
            };
            uploads.extend(page.into_iter().filter(|upload| upload.path.starts_with(start)));
            match next {
                None => return Ok(uploads),
                Some(next) if next != markers => markers = next,
                Some(_) => return Err(Fault::new(ErrorKind::Other, "the list of uploads does not advance")),
            }
        }
    }

    /// `None` if there is no such object, and empty if it has no mark.
    pub(super) async fn mark_of(&self, path: &str) -> Result<Option<String>> {
        let reply = self.persist(|| async {
            let reply = self.send(self.request(Method::HEAD, path, &[]), String::new()).await?;
            match reply.status() {
                StatusCode::OK | StatusCode::NOT_FOUND => Ok(reply),
                StatusCode::FORBIDDEN => {
                    Err(Fault::new(ErrorKind::PermissionDenied, "looking at the object is denied"))
                }
                status => Err(Fault::of_reply(status, "")),
            }
        });
        let reply = reply.await?;
        let mark = reply.headers().get(format!("x-amz-meta-{MARK}")).and_then(|mark| mark.to_str().ok());
        Ok((reply.status() == StatusCode::OK).then(|| mark.unwrap_or_default().to_owned()))
    }

    pub(super) async fn read(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>> {
        self.persist(|| async {
            let request = self.request(Method::GET, path, &[]).extension(MaxReplyBytes(max_bytes));
            let reply = self.send(request, String::new()).await?;
            match reply.status() {
                StatusCode::OK => Ok(reply.into_body()),
                status => Err(Fault::of_reply(status, &String::from_utf8_lossy(reply.body()))),
            }
        })
        .await
    }

    pub(super) async fn remove(&self, path: &str) -> Result<()> {
        let key = key(path)?;
        self.persist(|| async { Ok(self.store.delete(&key).await?) }).await
    }

    /// The names of the objects in a folder.
    pub(super) async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let prefix = format!("{}/", key(folder)?);
        let (prefix, mut names) = (prefix.trim_start_matches('/'), Vec::new());
        let mut options = PaginatedListOptions { delimiter: Some("/".into()), ..Default::default() };
        loop {
            let ask = || async { Ok(self.store.list_paginated(Some(prefix), options.clone()).await?) };
            let page = self.persist(ask).await?;
            let found =
                page.result.objects.iter().filter_map(|object| object.location.as_ref().strip_prefix(prefix));
            names.extend(found.map(str::to_owned));
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok(names);
            }
        }
    }

    fn request(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Builder {
        let mut url = format!("{}{}", self.endpoint.url, utf8_percent_encode(path, IN_PATH));
        for (index, (name, value)) in query.iter().enumerate() {
            url += &format!(
                "{}{name}={}",
                if index == 0 { '?' } else { '&' },
                utf8_percent_encode(value, IN_QUERY)
            );
        }
        Request::builder().method(method).uri(url)
    }

    async fn send(&self, request: Builder, body: String) -> Result<Response<Vec<u8>>> {
        let mut request = request.body(body.into()).map_err(|error| Fault::new(ErrorKind::Other, error))?;
        if !self.is_anonymous {
            let credential =
                self.store.credentials().get_credential().await.map_err(Fault::of_credentials)?;
            let authorizer = AwsAuthorizer::new(&credential, "s3", &self.endpoint.region);
            authorizer.with_request_payer(self.requester_pays).try_authorize(&mut request, None)?;
        }
        let (head, body) =
            self.transport.call(request).await.map_err(|error| Fault::from(&error))?.into_parts();
        Ok(Response::from_parts(head, body.bytes().await.map_err(|error| Fault::from(&error))?.into()))
    }
}

/// A reply with status 200 can hold an error, or end early. Only the whole, expected document counts.
fn read_xml<T>(reply: &Response<Vec<u8>>, root: &str, read: impl FnOnce(Node<'_, '_>) -> T) -> Result<T> {
    let text = String::from_utf8_lossy(reply.body());
    // S3 sends blanks while it works.
    match Document::parse(text.trim_start()) {
        Ok(document) if reply.status().is_success() && document.root_element().tag_name().name() == root => {
            Ok(read(document.root_element()))
        }
        _ => Err(Fault::of_reply(reply.status(), &text)),
    }
}

/// One page, and the markers of the next.
fn read_uploads(page: Node<'_, '_>) -> (Vec<Unfinished>, Option<[String; 2]>) {
    let uploads = page.children().filter(|child| child.tag_name().name() == "Upload").filter_map(|upload| {
        Some(Unfinished {
            path: format!("/{}", field(upload, "Key")?),
            id: field(upload, "UploadId")?.to_owned(),
        })
    });
    let markers =
        ["NextKeyMarker", "NextUploadIdMarker"].map(|name| field(page, name).unwrap_or_default().to_owned());
    (uploads.collect(), (field(page, "IsTruncated") == Some("true")).then_some(markers))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_200_is_no_success_without_the_whole_result() {
        let read = |body: &str| read_xml(&Response::new(body.into()), "Result", |_| ());
        assert!(read("\n <?xml version=\"1.0\"?> \n <Result xmlns=\"s3\"><ETag/></Result>").is_ok());
        for cut in ["", "<?xml version=\"1.0\"?>  ", "<Result><ETag>", "<html>Welcome</html>"] {
            assert!(read(cut).is_err_and(|fault| fault.code.is_empty()), "{cut}");
        }
        let fault =
            read(" <Error><Code>InternalError</Code><Message>Try again</Message></Error>").unwrap_err();
        assert!(fault.is_passing && fault.code == "InternalError");
    }
}
