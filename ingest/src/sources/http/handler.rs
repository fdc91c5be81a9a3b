//! What events a request has.

use flumen_component::Value;
use flumen_wal::Batch;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, EXPECT};
use hyper::{Method, Request, StatusCode};

use super::exchange::Refusal;
use super::json;
use super::unicode::Unicode;
use crate::Headers;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Handler {
    Json,
    /// The body is one event, and the query its headers. Only one of Flume's two adds the content type.
    Blob {
        keeps_content_type: bool,
    },
}

impl Value for Handler {
    const TYPE: &'static str = "json, blob";

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().trim_start_matches("org.apache.flume.") {
            "json" | "source.http.jsonhandler" => Ok(Self::Json),
            "blob" | "sink.solr.morphline.blobhandler" => Ok(Self::Blob { keeps_content_type: true }),
            "source.http.blobhandler" => Ok(Self::Blob { keeps_content_type: false }),
            _ => Err(format!(
                "{text:?} is neither json nor blob; in place of a Java class, take blob and a lua interceptor"
            )),
        }
    }
}

/// What counts of a request's head. It is a copy, since the original would keep the buffer that it was read into.
pub(super) struct Head {
    pub method: Method,
    pub holds_body_back: bool,
    query: String,
    content_type: Option<String>,
    encoding: Option<String>,
}

impl Head {
    pub(super) fn take<B>(request: Request<B>) -> (Self, B) {
        let header = |name| {
            request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let head = Self {
            method: request.method().clone(),
            holds_body_back: header(EXPECT).is_some(),
            query: request.uri().query().unwrap_or_default().to_owned(),
            content_type: header(CONTENT_TYPE),
            encoding: header(CONTENT_ENCODING),
        };
        (head, request.into_body())
    }
}

impl Handler {
    pub(super) fn events(
        self,
        head: &Head,
        body: Vec<u8>,
        mandatory: &[String],
    ) -> Result<Batch<'static>, Refusal> {
        let unsupported = |message| Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, message);
        let Self::Blob { keeps_content_type } = self else {
            if let Some(encoding) =
                head.encoding.as_ref().filter(|name| !name.eq_ignore_ascii_case("identity"))
            {
                return Err(unsupported(format!(
                    "the encoding {encoding:?} cannot be read; send plain JSON"
                )));
            }
            let charset =
                Unicode::of(head.content_type.as_deref().unwrap_or_default()).map_err(unsupported)?;
            return json::events(&body, charset).map_err(|message| Refusal(StatusCode::BAD_REQUEST, message));
        };

        let mut headers = Headers::default();
        for (name, value) in form_urlencoded::parse(head.query.as_bytes()) {
            if headers.get(&name).is_none() {
                headers.set(&name, &value);
            }
        }
        if let Some(missing) = mandatory.iter().find(|name| headers.get(name).is_none()) {
            return Err(Refusal(StatusCode::BAD_REQUEST, format!("the query has no parameter {missing}")));
        }
        if let Some(value) =
            head.content_type.as_ref().filter(|_| keeps_content_type && headers.get("Content-Type").is_none())
        {
            headers.set("Content-Type", value);
        }
        let mut batch = Batch::of_body(body);
        headers.iter().for_each(|(name, value)| batch.share_header(name, value));
        Ok(batch)
    }
}
