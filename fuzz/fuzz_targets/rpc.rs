//! Any bytes from another agent, as calls or as answers, are read or refused. How they arrive changes nothing.

#![no_main]

use std::pin::pin;
use std::task::{Context, Waker};

use flumen_wire::rpc::{Answer, Answers, Caller, Deframer, Dialect, Protocol, Responder};
use libfuzzer_sys::fuzz_target;

const MAX_BYTES: usize = 1 << 16;

/// The bodies and replies that a stream gives, in parts of `step` bytes.
fn serve(dialect: Dialect, stream: &[u8], step: usize) -> Vec<Vec<u8>> {
    let (mut deframer, mut responder) =
        (Deframer::new(dialect, MAX_BYTES), Responder::new(dialect, MAX_BYTES));
    let (mut message, mut seen) = (Vec::new(), Vec::new());
    for mut part in stream.chunks(step) {
        loop {
            let Ok(piece) = deframer.take(&mut part) else { return seen };
            let Some(piece) = piece else { break };
            message.extend(piece.bytes);
            assert!(message.len() <= MAX_BYTES);
            if piece.is_last {
                let whole = std::mem::take(&mut message);
                let call = responder.read(deframer.serial(), &whole, |body, _| seen.push(body.to_vec()));
                let Ok(call) = call else { return seen };
                seen.push(call.reply(&call.refusal.clone().map_or(Answer::Stored, Answer::Refused)));
            }
        }
    }
    seen
}

fuzz_target!(|input: (u8, &[u8])| {
    let (step, bytes) = (usize::from(input.0) + 1, input.1);
    let framed = [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let in_netty = [&[0, 0, 0, 2, 0, 0, 0, 1], &framed[..]].concat();
    // Chance would never get past the checksum.
    let packed = Caller::new(Dialect::Native).unwrap().call(0, bytes, None).unwrap();
    for (dialect, message) in [
        (Dialect::Avro, &in_netty),
        (Dialect::Thrift(Protocol::Compact), &framed),
        (Dialect::Thrift(Protocol::Binary), &framed),
        (Dialect::Native, &packed),
    ] {
        for mut stream in [bytes, message] {
            assert!(serve(dialect, stream, step) == serve(dialect, stream, usize::MAX));
            let mut answers = Answers::new(dialect);
            assert!(pin!(answers.next(&mut stream)).poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
    }
});
