use super::*;

const DIALECTS: [Dialect; 4] =
    [Dialect::Avro, Dialect::Thrift(Protocol::Compact), Dialect::Thrift(Protocol::Binary), Dialect::Native];

type Event = (Vec<u8>, Vec<(String, String)>);

/// The calls in a stream that arrives in parts of `step` bytes.
fn read(responder: &mut Responder, dialect: Dialect, stream: &[u8], step: usize) -> Vec<(Call, Vec<Event>)> {
    let (mut deframer, mut message, mut calls) = (Deframer::new(dialect, 1 << 20), Vec::new(), Vec::new());
    for mut part in stream.chunks(step) {
        while let Some(piece) = deframer.take(&mut part).unwrap() {
            message.extend(piece.bytes);
            if piece.is_last {
                let mut events = Vec::new();
                let call =
                    responder.read(deframer.serial(), &std::mem::take(&mut message), |body, headers| {
                        events.push((
                            body.to_vec(),
                            headers.iter().map(|(a, b)| (a.into(), b.into())).collect(),
                        ));
                    });
                calls.push((call.unwrap(), events));
            }
        }
    }
    calls
}

fn call(caller: &mut Caller, events: &[Event], stamp: Option<&Stamp>) -> Vec<u8> {
    let mut encoded = Vec::new();
    for (body, headers) in events {
        caller.put_headers(headers.len(), headers.iter().map(|(a, b)| (&**a, &**b)), &mut encoded);
        caller.put_body(body, &mut encoded);
    }
    caller.call(events.len(), &encoded, stamp).unwrap()
}

/// One that is past the handshake.
fn responder(dialect: Dialect) -> Responder {
    let mut responder = Responder::new(dialect, 1 << 20);
    if dialect == Dialect::Avro {
        let ping = responder.read(7, &[0; 36], |_, _| panic!("a ping has no events")).unwrap();
        assert_eq!(ping.reply(&Answer::Stored), b"\0\0\0\x07\0\0\0\x01\0\0\0\x04\0\0\0\0");
    }
    responder
}

#[tokio::test]
async fn calls_and_answers_pass_in_every_dialect_however_they_arrive() {
    for (seed, dialect) in (0..80).zip(DIALECTS.into_iter().cycle()) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut caller, mut responder, mut answers) =
            (Caller::new(dialect).unwrap(), responder(dialect), Answers::new(dialect));
        for answer in [Answer::Stored, Answer::Full, Answer::Refused("no".into())] {
            let events = Vec::from_iter((0..rng.usize(..40)).map(|_| {
                let headers =
                    (0..[0, 1, 1, 20][rng.usize(..4)]).map(|name| (format!("名{name}"), "v".into()));
                (vec![rng.u8(..); rng.usize(..300)], Vec::from_iter(headers))
            }));
            let stamp =
                Stamp { series: 1 << 100, first: 5, settled: 2, appended: vec![(events.len() as u32, 9)] };
            let stream = call(&mut caller, &events, Some(&stamp));
            let (call, found) = read(&mut responder, dialect, &stream, rng.usize(1..50)).pop().unwrap();
            assert_eq!((found, &call.refusal), (events, &None), "seed {seed}");
            assert_eq!(call.stamp, Some(stamp).filter(|_| dialect == Dialect::Native));

            let heard = answers.next(&mut &call.reply(&answer)[..]).await.unwrap();
            let wanted = match answer {
                Answer::Full if dialect != Dialect::Native => Answer::Failed("FAILED".into()),
                Answer::Refused(why) if dialect != Dialect::Native => Answer::Failed(why),
                answer => answer,
            };
            assert_eq!(heard, wanted, "seed {seed}");
        }
    }
}

#[test]
fn a_netty_frame_may_have_any_number_of_buffers_and_empty_ones() {
    let mut stream = [9, 4].map(u32::to_be_bytes).concat();
    for buffer in [&b"\0\x0capp"[..], b"", b"end\0\x04hi", b""] {
        stream.extend([&(buffer.len() as u32).to_be_bytes(), buffer].concat());
    }
    for step in 1..stream.len() {
        let calls = read(&mut responder(Dialect::Avro), Dialect::Avro, &stream.repeat(2), step);
        assert!(calls.len() == 2 && calls.iter().all(|(_, events)| *events == [(b"hi".to_vec(), vec![])]));
    }
}

#[test]
fn sizes_are_refused_as_soon_as_they_are_stated() {
    let refusal = |dialect, numbers: &[u32]| {
        let stream = Vec::from_iter(numbers.iter().flat_map(|number| number.to_be_bytes()));
        Deframer::new(dialect, 1000).take(&mut &stream[..]).err()
    };
    assert_eq!(refusal(Dialect::Native, &[1000]), None);
    assert_eq!(refusal(Dialect::Native, &[1001]), Some(TooLarge(1001)));
    assert_eq!(refusal(Dialect::Avro, &[1, 251]), Some(TooLarge(1004)));
    assert_eq!(refusal(Dialect::Avro, &[1, 1, 997]), Some(TooLarge(1001)));

    let bomb = call(&mut Caller::new(Dialect::Native).unwrap(), &[(vec![0; 2 << 20], vec![])], None);
    let (call, events) = read(&mut responder(Dialect::Native), Dialect::Native, &bomb, 99).pop().unwrap();
    assert!(bomb.len() < 1000 && events.is_empty() && call.refusal.unwrap().contains("maxRequestBytes"));
}

#[test]
fn a_native_call_that_is_damaged_on_its_way_gives_no_wrong_event() {
    let sent = [(b"a body that does not compress".to_vec(), vec![])];
    let message = call(&mut Caller::new(Dialect::Native).unwrap(), &sent, None).split_off(4);
    for bit in 0..8 * message.len() {
        let mut damaged = message.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let _ =
            responder(Dialect::Native).read(0, &damaged, |body, _| assert_eq!(body, sent[0].0, "bit {bit}"));
    }
}
