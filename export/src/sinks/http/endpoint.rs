//! The URL, and what every request says.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flumen_component::{Family, Section, keep_secret, settings};
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri};
use percent_encoding::percent_decode_str;

/// A header or parameter with one of these in its name holds a secret.
const SECRET_WORDS: [&str; 8] = ["auth", "cookie", "credential", "key", "pass", "secret", "sig", "token"];

/// An answer may repeat what it was sent, so any part of the request that is this long may be hidden.
const MIN_TOKEN_BYTES: usize = 10;

fn names_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

fn keep_if_token(text: &str) {
    if text.len() >= MIN_TOKEN_BYTES {
        keep_secret(text);
        keep_secret(&percent_decode_str(text).decode_utf8_lossy());
    }
}

settings! {
    pub(super) struct RequestKeys {
        /// An `http` or `https` URL. A `user:password@` in it is sent as Basic authentication.
        url: String = "endpoint",
        /// The value of `Content-Type`.
        content_type: String = "contentTypeHeader" or "text/plain",
        /// The value of `Accept`.
        accept: String = "acceptHeader" or "text/plain",
        /// Another header of each request, such as `Authorization`. Not in Flume.
        headers: Family<String> = "header.<name>",
    }
}

pub(super) struct Endpoint {
    pub is_https: bool,
    pub host: String,
    pub port: u16,
    /// The scheme, host and port. The rest of the URL may hold a token.
    pub shown: String,
    target: Uri,
    headers: HeaderMap,
}

impl Endpoint {
    pub(super) fn read(section: &mut Section<'_>) -> Option<Self> {
        let RequestKeys { url, content_type, accept, headers } = RequestKeys::read(section)?;
        let mut endpoint = section.check("endpoint", Self::parse(&url))?;
        section.check("contentTypeHeader", endpoint.set_header("content-type", &content_type));
        section.check("acceptHeader", endpoint.set_header("accept", &accept));
        for (name, value) in &headers.0 {
            section.check(&format!("header.{name}"), endpoint.set_header(name, value));
        }
        if !endpoint.is_https && endpoint.headers.contains_key(header::AUTHORIZATION) {
            section.warn("endpoint", "is not https, so the credentials are sent unencrypted");
        }
        Some(endpoint)
    }

    /// No error repeats the URL, since a password cannot be found in a bad one.
    fn parse(url: &str) -> Result<Self, &'static str> {
        const ESCAPES: &str =
            "is not a valid URL; write blanks, and any of /?#@ in a password, as escapes such as %2F";
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let is_https = scheme.eq_ignore_ascii_case("https");
        if !is_https && !scheme.eq_ignore_ascii_case("http") {
            return Err("must begin with http:// or https://");
        }
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (credentials, place) = authority.rsplit_once('@').unwrap_or(("", authority));
        let slash = if rest.starts_with('/') { "" } else { "/" };
        let uri: Uri = format!("http://{place}{slash}{rest}").parse().map_err(|_| ESCAPES)?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or("names no host")?;
        let port = match place.strip_prefix(host).ok_or(ESCAPES)? {
            "" if is_https => 443,
            "" => 80,
            _ => uri.port_u16().filter(|port| *port != 0).ok_or(ESCAPES)?,
        };
        let mut endpoint = Self {
            is_https,
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            shown: format!("{}://{place}", scheme.to_lowercase()),
            target: uri.path_and_query().ok_or(ESCAPES)?.clone().into(),
            headers: HeaderMap::new(),
        };
        endpoint.set_header("host", place)?;
        endpoint.set_header("user-agent", concat!("flumen/", env!("CARGO_PKG_VERSION")))?;
        for pair in uri.query().into_iter().flat_map(|query| query.split('&')) {
            match pair.split_once('=').unwrap_or(("", pair)) {
                (name, value) if names_secret(&name.to_lowercase()) => keep_secret(value),
                (_, value) => keep_if_token(value),
            }
        }
        uri.path()
            .split('/')
            .filter(|part| part.contains(|c: char| c.is_ascii_digit()))
            .for_each(keep_if_token);
        if !credentials.is_empty() {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            keep_secret(
                &percent_decode_str(if password.is_empty() { user } else { password }).decode_utf8_lossy(),
            );
            let pair: Vec<_> = percent_decode_str(&format!("{user}:{password}")).collect();
            endpoint.set_header("authorization", &format!("Basic {}", BASE64_STANDARD.encode(pair)))?;
        }
        Ok(endpoint)
    }

    fn set_header(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        let name = HeaderName::try_from(name).map_err(|_| "does not name a header")?;
        if [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name) {
            return Err("cannot be set, since it follows from each event");
        }
        if names_secret(name.as_str()) {
            // Without a scheme such as `Bearer`.
            keep_if_token(value.rsplit(' ').next().unwrap_or(value));
        }
        self.headers.insert(name, HeaderValue::try_from(value).map_err(|_| "has a control character")?);
        Ok(())
    }

    pub(super) fn request(&self, body: Bytes) -> Request<Full<Bytes>> {
        let mut headers = self.headers.clone();
        // hyper names no length for an empty body, and some servers insist on one.
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.target.clone());
        *request.headers_mut() = headers;
        request
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_taken_apart_or_refused() {
        let parts = |url| {
            let Endpoint { host, port, target, shown, .. } = Endpoint::parse(url)?;
            Ok::<_, &str>(format!("{host} {port} {target} {shown}"))
        };
        assert_eq!(parts("HTTP://a").unwrap(), "a 80 / http://a");
        assert_eq!(parts("https://u:p@x@[::1]?q#f").unwrap(), "::1 443 /?q https://[::1]");
        assert_eq!(parts("http://a:81/b@c?d").unwrap(), "a 81 /b@c?d http://a:81");
        for url in
            ["a:80", "ftp://a", "http://", "http://a:", "http://a:65536", "http://u:p/w@a", "http://a/b c"]
        {
            assert!(parts(url).is_err(), "{url}");
        }
    }
}
