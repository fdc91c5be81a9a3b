//! Syslog's framing and fields, and the JSON of a request beside `serde_json`'s own tree.

#![no_main]
#![allow(dead_code, reason = "the sources use more of these")]

#[path = "../../ingest/src/event.rs"]
mod event;
#[path = "../../ingest/src/gather.rs"]
mod gather;
#[path = "../../ingest/src/lines.rs"]
mod lines;
#[path = "../../ingest/src/socket"]
mod socket {
    pub mod held;
    pub mod messages;
}
#[path = "../../ingest/src/sources/syslog"]
mod syslog {
    mod clock;
    mod framing;
    mod message;

    use std::rc::Rc;

    use crate::socket::held::{Allowance, Held};
    use crate::socket::messages::{Dropped, Messages, Next, Taker};

    struct Taken(usize, Vec<Option<Vec<u8>>>);

    impl Taker for Taken {
        type Error = ();

        fn take(&mut self, input: &[u8]) -> Result<(usize, Next), ()> {
            Ok(framing::take_all(input, self.0, |message| self.1.push(Some(message.into()))))
        }

        fn refuse(&mut self, _: Dropped) {
            self.1.push(None);
        }
    }

    pub fn check(stream: &[u8], max_bytes: usize, piece: usize) {
        let [whole, pieces] = [usize::MAX, piece].map(|piece| {
            let mut messages = Messages::new(max_bytes, Held::new(&Rc::new(Allowance::new("unused".into()))));
            let mut taken = Taken(max_bytes, Vec::new());
            stream
                .chunks(piece)
                .chain([&b"\n"[..]])
                .try_for_each(|piece| messages.feed(piece, &mut taken))
                .unwrap();
            taken.1
        });
        assert_eq!(whole, pieces);
        if let Some(fields) = message::fields(stream, piece.is_multiple_of(2)) {
            assert!(stream.ends_with(fields.rest) && message::priority(stream).is_some());
            clock::Clock::new(jiff::tz::TimeZone::get("Europe/Paris").unwrap())
                .ms_of(fields.time, || 1 << 41);
        }
    }
}
#[path = "../../ingest/src/sources/http"]
mod http {
    mod json;
    mod unicode;

    use unicode::Unicode;

    pub fn check(request: &[u8], charset: u8) {
        let charset = [Unicode::Utf8, Unicode::Utf8, Unicode::Utf16, Unicode::Utf32][charset as usize % 4];
        if let (Ok(batch), Unicode::Utf8, Ok(tree)) = (
            json::events(request, charset),
            charset,
            serde_json::from_slice::<Vec<serde_json::Value>>(request),
        ) {
            assert_eq!(batch.len(), tree.len());
            assert!(
                batch.iter().zip(&tree).all(|((body, _), event)| event["body"]
                    .as_str()
                    .is_none_or(|text| text.as_bytes() == body))
            );
        }
    }
}

use event::Headers;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(([max_bytes, piece], bytes)) = bytes.split_first_chunk() else { return };
    syslog::check(bytes, usize::from(*max_bytes) + 1, usize::from(*piece % 16) + 1);
    http::check(bytes, *piece);
});
