//! The headers that say who sent a message.

use std::net::IpAddr;

use flumen_component::settings;

settings! {
    pub(super) struct SenderHeaders {
        /// The name of a header for the sender's address.
        address: Option<String> = "clientIPHeader",
        /// The name of a header for the sender's name, which is looked up.
        name: Option<String> = "clientHostnameHeader",
    }
}

impl SenderHeaders {
    /// Whether [`Self::of`] may wait for a name server.
    pub(super) fn look_up(&self) -> bool {
        self.name.is_some()
    }

    pub(super) fn of(&self, sender: IpAddr) -> Vec<(String, String)> {
        let sender = sender.to_canonical();
        let name = |header: &String| {
            (header.clone(), dns_lookup::lookup_addr(&sender).unwrap_or(sender.to_string()))
        };
        let address = self.address.iter().filter(|header| self.name.as_ref() != Some(header));
        address.map(|header| (header.clone(), sender.to_string())).chain(self.name.iter().map(name)).collect()
    }
}
