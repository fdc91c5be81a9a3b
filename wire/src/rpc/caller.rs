//! The sending end of a connection.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use zstd::bulk::Compressor;

use super::frame::frame;
use super::{Answer, Deframer, Dialect, Reply, Stamp, Stream, avro, native, thrift};

/// The longest real reply is a protocol's text, or a Java stack trace.
const MAX_REPLY_BYTES: usize = 1 << 20;

/// The serial number of the greeting. Calls follow it.
const GREETING: u32 = 1;

/// Opens a connection in one of Flume's dialects, and returns the one to go on in.
pub async fn greet(stream: &mut impl Stream, dialect: Dialect) -> io::Result<Dialect> {
    let (mut answers, mut offer) = (Answers::new(dialect), avro::Offer::FIRST);
    for _ in 0..2 {
        let greeting = frame(dialect, GREETING, |out| match dialect {
            Dialect::Thrift(protocol) => thrift::put_call(protocol, GREETING, true, 0, &[], out),
            _ => {
                offer.put(out);
                avro::put_call(true, 0, &[], out);
            }
        });
        stream.write_all(&greeting).await?;
        stream.flush().await?;
        let message = answers.message(stream).await?;
        let mut rest = &message[..];
        if dialect == Dialect::Avro
            && let Some(theirs) = avro::take_handshake_reply(&mut rest).ok_or_else(foreign)?
        {
            offer = theirs;
            continue;
        }
        return match answers.reply(rest)? {
            Reply { turns_native: false, .. } => Ok(dialect),
            Reply { answer: Answer::Stored, .. } => Ok(Dialect::Native),
            Reply { .. } => Err(io::Error::new(ErrorKind::StorageFull, "its channel is full")),
        };
    }
    Err(foreign())
}

fn foreign() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its reply is not one of Flume's protocol")
}

/// Encodes the calls that follow the greeting.
pub struct Caller {
    dialect: Dialect,
    serial: u32,
    compressor: Option<Compressor<'static>>,
}

impl Caller {
    /// For the dialect that [`greet`] has returned.
    pub fn new(dialect: Dialect) -> io::Result<Self> {
        let compressor = (dialect == Dialect::Native).then(native::compressor).transpose()?;
        Ok(Self { dialect, serial: GREETING, compressor })
    }

    /// What it speaks.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Appends the first half of an event, which has `count` headers.
    pub fn put_headers<'a>(
        &self,
        count: usize,
        headers: impl Iterator<Item = (&'a str, &'a str)>,
        out: &mut Vec<u8>,
    ) {
        match self.dialect {
            Dialect::Thrift(protocol) => thrift::put_headers(protocol, count, headers, out),
            _ => crate::avro::put_map(count, headers, out),
        }
    }

    /// Appends the second half.
    #[inline]
    pub fn put_body(&self, body: &[u8], out: &mut Vec<u8>) {
        match self.dialect {
            Dialect::Thrift(protocol) => thrift::put_body(protocol, body, out),
            _ => crate::avro::put_bytes(body, out),
        }
    }

    /// The frame that sends `count` such events. Calls must be sent in the order that they were made in.
    pub fn call(&mut self, count: usize, events: &[u8], stamp: Option<&Stamp>) -> io::Result<Vec<u8>> {
        self.serial = self.serial.wrapping_add(1);
        let packed = self.compressor.as_mut().map(|zstd| native::pack(zstd, stamp, events)).transpose()?;
        Ok(frame(self.dialect, self.serial, |out| match self.dialect {
            Dialect::Avro => avro::put_call(false, count, events, out),
            Dialect::Thrift(protocol) => thrift::put_call(protocol, self.serial, false, count, events, out),
            Dialect::Native => out.extend(packed.unwrap_or_default()),
        }))
    }
}

/// Reads the answers to a [`Caller`]'s calls. Flume may answer out of order, so it gets one call at a time.
pub struct Answers {
    dialect: Dialect,
    deframer: Deframer,
    serial: u32,
}

impl Answers {
    /// For the dialect that [`greet`] has returned.
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, deframer: Deframer::new(dialect, MAX_REPLY_BYTES), serial: GREETING }
    }

    /// Waits for the next. It reads no further than that, in small steps, so `stream` had best be buffered.
    pub async fn next(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Answer> {
        let message = self.message(stream).await?;
        self.serial = self.serial.wrapping_add(1);
        self.reply(&message).map(|reply| reply.answer)
    }

    async fn message(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let (mut message, mut buffer) = (Vec::new(), [0; 512]);
        loop {
            let wanted = self.deframer.wanted().min(buffer.len());
            let read = stream.read(&mut buffer[..wanted]).await?;
            if read == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "it has closed the connection"));
            }
            let mut input = &buffer[..read];
            while let Some(piece) = self.deframer.take(&mut input).map_err(|_| foreign())? {
                message.extend_from_slice(piece.bytes);
                if piece.is_last {
                    return Ok(message);
                }
            }
        }
    }

    fn reply(&self, mut message: &[u8]) -> io::Result<Reply> {
        let found = match self.dialect {
            Dialect::Avro => avro::take_reply(&mut message).map(|reply| (self.deframer.serial(), reply)),
            Dialect::Thrift(protocol) => thrift::take_reply(protocol, &mut message),
            Dialect::Native => {
                native::read_reply(message).map(|answer| (self.serial, Reply { answer, turns_native: false }))
            }
        };
        found.filter(|(serial, _)| *serial == self.serial).map(|(_, reply)| reply).ok_or_else(foreign)
    }
}
