//! A TCP relay on loopback that can lose a request or its reply, or hold everything.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Request,
    Reply,
    EveryRequest,
}

pub struct Relay {
    pub address: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// What to lose of the next request that has these bytes.
    plan: Mutex<Option<(&'static str, Loss)>>,
    is_frozen: AtomicBool,
    is_closed: AtomicBool,
    clients: Mutex<Vec<TcpStream>>,
    requests: Mutex<Vec<u8>>,
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

impl Relay {
    pub fn to(server: &str) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<State>::default());
        let relay = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::clone(&state) };
        let server = server.trim_start_matches("hdfs://").to_owned();
        thread::spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !state.is_closed.load(Ordering::SeqCst))
            {
                let (state, Ok(server)) = (Arc::clone(&state), TcpStream::connect(&server)) else { continue };
                thread::spawn(move || state.serve(&client, &server));
            }
        });
        relay
    }

    /// Cuts the connection that next carries `word`, before the server or the client learns more.
    pub fn lose(&self, word: &'static str, loss: Loss) {
        *self.state.plan.lock().unwrap() = Some((word, loss));
    }

    pub fn has_lost(&self) -> bool {
        self.state.plan.lock().unwrap().is_none()
    }

    /// While frozen, it takes connections and requests, and answers none.
    pub fn freeze(&self, is_frozen: bool) {
        self.state.is_frozen.store(is_frozen, Ordering::SeqCst);
    }

    /// Cuts every connection.
    pub fn hang_up(&self) {
        self.state.clients.lock().unwrap().drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }

    /// Whether a client has sent this in the clear.
    pub fn has_seen(&self, text: &str) -> bool {
        contains(&self.state.requests.lock().unwrap(), text)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.is_closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}

impl State {
    fn serve(&self, client: &TcpStream, server: &TcpStream) {
        let loses_reply = AtomicBool::new(false);
        self.clients.lock().unwrap().push(client.try_clone().unwrap());
        thread::scope(|scope| {
            scope.spawn(|| self.pump(server, client, |_| !loses_reply.load(Ordering::SeqCst)));
            self.pump(client, server, |bytes| {
                self.requests.lock().unwrap().extend(bytes);
                if matches!(*self.plan.lock().unwrap(), Some((word, Loss::EveryRequest)) if contains(bytes, word)) {
                    return false;
                }
                let due = self.plan.lock().unwrap().take_if(|(word, _)| contains(bytes, word));
                loses_reply.fetch_or(matches!(due, Some((_, Loss::Reply))), Ordering::SeqCst);
                !matches!(due, Some((_, Loss::Request)))
            });
        });
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream, passes: impl Fn(&[u8]) -> bool) {
        let mut buffer = vec![0; 64 << 10];
        let _ = to.set_nodelay(true);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &buffer[..length];
            if !self.is_frozen.load(Ordering::SeqCst) && (!passes(bytes) || to.write_all(bytes).is_err()) {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    }
}
