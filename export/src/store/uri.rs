//! The parts of a URI that may have escapes in it.

/// Scheme, authority and path. Not a URL parser's job: `%Y` is no percent-encoding.
pub(crate) fn split_uri(uri: &str) -> (&str, &str, &str) {
    let is_scheme = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric());
    let Some((scheme, rest)) = uri.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) else {
        return ("", "", uri);
    };
    let Some(rest) = rest.strip_prefix("//") else { return (scheme, "", rest) };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (scheme, authority, path)
}

/// The host and the port, if they are well formed.
pub(crate) fn split_authority(authority: &str) -> Option<(&str, Option<&str>)> {
    let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => (host, Some(port)),
        None => (authority, None),
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
    let is_sound = !host.is_empty()
        && authority.chars().all(is_plain)
        && port.is_none_or(|port| port.parse::<u16>().is_ok());
    is_sound.then_some((host, port))
}
