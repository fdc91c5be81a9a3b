//! A long or bad link on loopback: it delays, limits the rate, and fails in the ways that networks do.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

const PACKET_BYTES: usize = 16 << 10;

/// What each direction of a connection holds, which is 4 MiB at the most, as Linux's send buffer does.
const PACKETS: usize = 256;

/// What happens to a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Both ends see it close.
    Cut,
    /// Requests arrive, and replies do not.
    DropReplies,
    /// Nothing moves for so long. Then all arrives, even if its sender has given up meanwhile.
    Stall(Duration),
    /// Nothing arrives ever again, and neither end is told.
    Silence,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Shape {
    pub round_trip: Duration,
    pub bytes_per_second: Option<u64>,
}

pub struct Link {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    shape: Shape,
    target: AtomicU16,
    /// What new connections meet.
    lasting: Mutex<Option<Fault>>,
    connections: Mutex<Vec<Weak<Connection>>>,
    accepted: AtomicU64,
    forwarded_bytes: AtomicU64,
    is_closed: AtomicBool,
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
    fault: Mutex<Option<Fault>>,
}

impl Link {
    pub fn new(shape: Shape, target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(State { shape, target: target.into(), ..State::default() });
        let link = Self { port: listener.local_addr().unwrap().port(), state: Arc::clone(&state) };
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.is_closed.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", state.target.load(SeqCst))) else {
                    continue;
                };
                let lasting = state.lasting.lock().unwrap();
                let connection = Arc::new(Connection { client, server, fault: Mutex::new(*lasting) });
                state.connections.lock().unwrap().push(Arc::downgrade(&connection));
                state.accepted.fetch_add(1, SeqCst);
                for is_reply in [false, true] {
                    let (state, connection) = (Arc::clone(&state), Arc::clone(&connection));
                    thread::spawn(move || state.carry(&connection, is_reply));
                }
            }
        });
        link
    }

    /// Where new connections go. Port 0 is nowhere.
    pub fn point_at(&self, port: u16) {
        self.state.target.store(port, SeqCst);
    }

    /// Strikes the connections that are open.
    pub fn strike(&self, fault: Fault) {
        self.state.connections.lock().unwrap().retain(|connection| {
            let Some(connection) = connection.upgrade() else { return false };
            *connection.fault.lock().unwrap() = Some(fault);
            if fault == Fault::Cut {
                let _ =
                    (connection.client.shutdown(Shutdown::Both), connection.server.shutdown(Shutdown::Both));
            }
            true
        });
    }

    /// Strikes all that are opened from now on, or none.
    pub fn stay(&self, fault: Option<Fault>) {
        *self.state.lasting.lock().unwrap() = fault;
    }

    pub fn accepted(&self) -> u64 {
        self.state.accepted.load(SeqCst)
    }

    /// What has reached the servers.
    pub fn forwarded_bytes(&self) -> u64 {
        self.state.forwarded_bytes.load(SeqCst)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.state.is_closed.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
        self.strike(Fault::Cut);
    }
}

impl State {
    fn carry(&self, Connection { client, server, fault }: &Connection, is_reply: bool) {
        let (mut from, mut to) = if is_reply { (server, client) } else { (client, server) };
        let _ = to.set_nodelay(true);
        let (send, packets) = mpsc::sync_channel(PACKETS);
        let passes = || {
            let now = *fault.lock().unwrap();
            if let Some(Fault::Stall(time)) = now {
                sleep(time);
                fault.lock().unwrap().take_if(|fault| Some(*fault) == now);
            }
            now != Some(Fault::Silence) && !(is_reply && now == Some(Fault::DropReplies))
        };
        thread::scope(|scope| {
            scope.spawn(move || {
                let (mut buffer, mut is_free_at) = ([0; PACKET_BYTES], Instant::now());
                while let Ok(len @ 1..) = from.read(&mut buffer) {
                    let seconds = self.shape.bytes_per_second.map_or(0.0, |rate| len as f64 / rate as f64);
                    is_free_at = is_free_at.max(Instant::now()) + Duration::from_secs_f64(seconds);
                    if send.send((is_free_at + self.shape.round_trip / 2, buffer[..len].to_vec())).is_err() {
                        break;
                    }
                }
            });
            for (due, packet) in packets {
                sleep(due.saturating_duration_since(Instant::now()));
                if passes() && to.write_all(&packet).is_ok() && !is_reply {
                    self.forwarded_bytes.fetch_add(packet.len() as u64, SeqCst);
                }
            }
            if passes() {
                let _ = to.shutdown(Shutdown::Write);
            }
        });
    }
}
