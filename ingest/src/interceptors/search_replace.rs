//! The `search_replace` interceptor.

use std::borrow::Cow;

use encoding_rs::mem;
use flumen_component::{Environment, Kind, Section, settings};

use super::{Interceptor, Verdict, release_if_large};
use crate::Event;
use crate::charset::Charset;
use crate::pattern::{Groups, Replacement, Search};

settings! {
    struct Settings {
        /// What to replace, wherever it is in the body.
        search: Search = "searchPattern",
        /// What takes its place: `$1` and `${name}` are groups, and a backslash quotes. Unset: nothing.
        replacement: Option<String> = "replaceString",
        /// The charset of the bodies, which they keep.
        charset: Charset = "charset" or "UTF-8",
    }
}

pub(super) const KIND: Kind<Box<dyn Interceptor>> = Kind {
    names: &["search_replace", "org.apache.flume.interceptor.SearchAndReplaceInterceptor$Builder"],
    about: "Replaces every match in the body. The other bytes stay as they are, valid text or not.",
    keys: Settings::KEYS,
    ignored: &[],
    build,
};

fn build(section: &mut Section<'_>, _: &Environment) -> Option<Box<dyn Interceptor>> {
    let Settings { search, replacement, charset } = Settings::read(section)?;
    let replacement = replacement.unwrap_or_default();
    if matches!(charset, Charset::Other(encoding) if encoding.output_encoding() != encoding) {
        return section.refuse("charset", "cannot be written; set it on the source, which then stores UTF-8");
    }
    if encode(charset, replacement.as_bytes()).is_none() {
        return section.refuse("replaceString", "has a character that the charset lacks");
    }
    let replacement = section.check("replaceString", Replacement::parse(&replacement, &search))?;
    Some(Box::new(SearchReplace { search, replacement, charset, groups: Groups::default(), out: Vec::new() }))
}

struct SearchReplace {
    search: Search,
    replacement: Replacement,
    charset: Charset,
    groups: Groups,
    out: Vec<u8>,
}

impl Interceptor for SearchReplace {
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict {
        let text = decode(self.charset, event.body());
        let verdict = match self.search.replace_all(&text, &self.replacement, &mut self.groups, &mut self.out)
        {
            Ok(false) => Verdict::Keep,
            Ok(true) => {
                let is_faithful = matches!(text, Cow::Borrowed(_))
                    || encode(self.charset, &text).is_some_and(|again| again == event.body());
                match encode(self.charset, &self.out).filter(|_| is_faithful) {
                    Some(body) => {
                        event.set_body(&body);
                        Verdict::Keep
                    }
                    None => {
                        Verdict::Refuse("the body is not in the charset, so replacing would damage it".into())
                    }
                }
            }
            Err(cause) => cause.into(),
        };
        release_if_large(&mut self.out);
        verdict
    }
}

fn decode(charset: Charset, body: &[u8]) -> Cow<'_, [u8]> {
    let text = match charset {
        Charset::Utf8 => return body.into(),
        Charset::Latin1 => mem::decode_latin1(body),
        Charset::Other(encoding) => encoding.decode_without_bom_handling(body).0,
    };
    match text {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }
}

/// `None` if the charset lacks one of the characters.
fn encode(charset: Charset, text: &[u8]) -> Option<Cow<'_, [u8]>> {
    match charset {
        Charset::Utf8 => Some(text.into()),
        Charset::Latin1 => {
            mem::is_utf8_latin1(text).then(|| str::from_utf8(text).ok())?.map(mem::encode_latin1_lossy)
        }
        Charset::Other(encoding) => {
            let (bytes, _, has_gaps) = encoding.encode(str::from_utf8(text).ok()?);
            (!has_gaps).then_some(bytes)
        }
    }
}
