//! The receiving end of a connection.

use super::frame::frame;
use super::{Answer, Dialect, Protocol, Stamp, TooLarge, avro, malformed, native, thrift};
use crate::Headers;
use crate::thrift::Head;

/// Reads the calls of one connection.
pub struct Responder {
    dialect: Dialect,
    awaits_handshake: bool,
    max_bytes: usize,
}

/// A call that waits for its answer.
pub struct Call {
    /// Why its events must not be stored, if so. Some may have been pushed all the same.
    pub refusal: Option<String>,
    /// From a Flumen.
    pub stamp: Option<Stamp>,
    /// Whether it is the greeting of a Flumen, so that the next call is native.
    pub turns_native: bool,
    form: Form,
}

/// What the reply needs of the call.
enum Form {
    Avro { serial: u32, has_handshake: bool, is_ping: bool },
    Thrift { protocol: Protocol, name: Vec<u8>, serial: u32 },
    Native,
}

impl Responder {
    /// For calls that have up to `max_bytes` when unpacked. Thrift is answered in the protocol that it comes in.
    pub fn new(dialect: Dialect, max_bytes: usize) -> Self {
        Self { dialect, awaits_handshake: true, max_bytes }
    }

    /// Reads the message of the frame `serial`, and gives each event to `push`. After an error there is no
    /// way to answer, and the connection must be closed.
    pub fn read(
        &mut self,
        serial: u32,
        mut message: &[u8],
        push: impl FnMut(&[u8], &Headers<'_>),
    ) -> Result<Call, String> {
        let call = match self.dialect {
            Dialect::Avro => {
                let has_handshake = std::mem::take(&mut self.awaits_handshake);
                let head =
                    avro::take_head(&mut message, has_handshake).ok_or("it does not speak Avro RPC")?;
                let is_ping = head.name.is_empty();
                let read = if is_ping { Ok(()) } else { avro::read_events(head.name, message, push) };
                let form = Form::Avro { serial, has_handshake, is_ping };
                Call::new(form, read.map(|()| (None, head.is_marked && !is_ping)))
            }
            Dialect::Thrift(_) => {
                let protocol = Protocol::of(message);
                let head = protocol.take_head(&mut message).filter(|head| head.kind == Head::CALL);
                let Head { name, serial, .. } = head.ok_or("it does not speak Thrift")?;
                let read = thrift::read_events(protocol, name, message, push);
                let form = Form::Thrift { protocol, name: name[..name.len().min(100)].to_vec(), serial };
                Call::new(form, read.map(|is_marked| (None, is_marked)))
            }
            Dialect::Native => match native::unpacked_bytes(message).ok_or_else(malformed)? {
                bytes if bytes > self.max_bytes => Call::new(Form::Native, Err(self.why(TooLarge(bytes)))),
                bytes => {
                    let raw = native::unpack(message, bytes)
                        .map_err(|error| format!("a batch was damaged on its way: {error}"))?;
                    Call::new(Form::Native, native::read_events(&raw, push).map(|stamp| (stamp, false)))
                }
            },
        };
        if call.turns_native {
            self.dialect = Dialect::Native;
        }
        Ok(call)
    }

    /// The reason for not reading the frame `serial`, and a reply that gives it where one is possible.
    pub fn refuse_unread(&self, serial: u32, size: TooLarge) -> (String, Option<Vec<u8>>) {
        let form = match self.dialect {
            Dialect::Avro => {
                Some(Form::Avro { serial, has_handshake: self.awaits_handshake, is_ping: false })
            }
            Dialect::Thrift(_) => None,
            Dialect::Native => Some(Form::Native),
        };
        let why = self.why(size);
        let reply = form.map(|form| Call::new(form, Ok((None, false))).reply(&Answer::Refused(why.clone())));
        (why, reply)
    }

    fn why(&self, TooLarge(bytes): TooLarge) -> String {
        format!("a request of {bytes} bytes is over the receiver's maxRequestBytes, {}", self.max_bytes)
    }
}

impl Call {
    fn new(form: Form, read: Result<(Option<Stamp>, bool), String>) -> Self {
        match read {
            Ok((stamp, turns_native)) => Self { refusal: None, stamp, turns_native, form },
            Err(why) => Self { refusal: Some(why), stamp: None, turns_native: false, form },
        }
    }

    /// The frame that answers it.
    pub fn reply(&self, answer: &Answer) -> Vec<u8> {
        match self.form {
            Form::Avro { serial, has_handshake, is_ping } => frame(Dialect::Avro, serial, |out| {
                avro::put_reply(has_handshake, self.turns_native, (!is_ping).then_some(answer), out);
            }),
            Form::Thrift { protocol, ref name, serial } => frame(Dialect::Thrift(protocol), serial, |out| {
                let call = Head { name, kind: Head::CALL, serial };
                thrift::put_reply(protocol, call, self.turns_native, answer, out);
            }),
            Form::Native => frame(Dialect::Native, 0, |out| native::put_reply(answer, out)),
        }
    }
}
