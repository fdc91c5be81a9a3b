//! What the listening sources share. Each runs on one thread, however many its senders.
//!
//! | Part | Job |
//! |---|---|
//! | [`address`] | The keys `bind` and `host`, and those for TLS |
//! | [`listener`], [`datagrams`] | The loops over TCP and UDP |
//! | [`link`] | One connection, plain or under TLS |
//! | [`connection`], [`messages`], [`replies`] | A stream of messages, and the answers to them |
//! | [`held`] | Unfinished input, in bounded memory |

pub(crate) mod address;
pub(crate) mod connection;
pub(crate) mod datagrams;
pub(crate) mod held;
pub(crate) mod link;
pub(crate) mod listener;
pub(crate) mod messages;
pub(crate) mod replies;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use tokio::net::TcpStream;

use crate::{Outlet, Source, Until};
use address::Address;
use held::Allowance;
use listener::{Closing, Listener};

/// What the connections of one source have in common. Nothing is borrowed across a wait.
pub(crate) struct Shared {
    pub outlet: RefCell<Outlet>,
    pub allowance: Rc<Allowance>,
    /// Every read goes here, so an idle connection has no buffer.
    pub buffer: RefCell<Vec<u8>>,
}

/// A source of connections, each of which `serve` takes to its end.
pub(crate) struct Connections<S> {
    address: Address,
    listener: Option<Listener>,
    serve: S,
}

impl<S, F> Connections<S>
where
    S: FnMut(TcpStream, Rc<Shared>, Closing) -> F + Send + 'static,
    F: Future<Output = Result<()>> + 'static,
{
    pub(crate) fn source(address: Address, serve: S) -> Box<dyn Source> {
        Box::new(Self { address, listener: None, serve })
    }
}

impl<S, F> Source for Connections<S>
where
    S: FnMut(TcpStream, Rc<Shared>, Closing) -> F + Send,
    F: Future<Output = Result<()>> + 'static,
{
    fn origin(&self) -> String {
        self.address.origin()
    }

    fn is_endless(&self) -> bool {
        true
    }

    fn start(&mut self, _: &mut Outlet) -> Result<()> {
        let listener = Listener::bind(&self.address.host, &self.address.ports)?;
        (self.address.bound, self.listener) = (listener.addresses.clone(), Some(listener));
        Ok(())
    }

    fn run(&mut self, outlet: Outlet, _: Until) -> Result<()> {
        let (stop, meter) = (outlet.stop().clone(), Arc::clone(outlet.meter()));
        let allowance = Rc::new(Allowance::new(outlet.logs()[0].dir().to_owned()));
        let shared = Rc::new(Shared { outlet: outlet.into(), allowance, buffer: RefCell::default() });
        let listener = self.listener.take().expect("it was started");
        listener.serve(&stop, &meter.connections, |stream, closing| {
            (self.serve)(stream, Rc::clone(&shared), closing)
        })?;
        Ok(shared.outlet.borrow().flush()?)
    }
}
