//! SASL: the mechanism, and the login that JAAS gives for it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flumen_component::{Value, choice, keep_secret};

use super::client::Translation;
use super::jaas::{self, Module};

const JAAS_LINE: &str = "sasl.jaas.config";
const JAAS_FILE: &str = "java.security.auth.login.config";
const MAX_JAAS_FILE_BYTES: u64 = 1 << 20;

/// A shell runs it, with the two values filled in.
const KINIT: &str = "kinit -k -t '%{sasl.kerberos.keytab}' -- '%{sasl.kerberos.principal}'";
const RELOGIN_MS: &str = "sasl.kerberos.min.time.before.relogin";

/// Options of `Krb5LoginModule` that only steer Java's own handling of tickets.
const NEEDLESS_OPTIONS: [&str; 8] = [
    "client",
    "debug",
    "doNotPrompt",
    "isInitiator",
    "refreshKrb5Config",
    "renewTGT",
    "renewTicket",
    "storeKey",
];

choice! {
    enum Mechanism { Gssapi = "GSSAPI", Plain = "PLAIN", Scram256 = "SCRAM-SHA-256", Scram512 = "SCRAM-SHA-512" }
}

pub(super) fn translate(client: &mut Translation<'_, '_>) {
    let given = client.take("sasl.mechanism");
    let service = client.take::<String>("sasl.kerberos.service.name");
    let relogin_ms = client.take::<u64>(RELOGIN_MS).unwrap_or(60_000).clamp(1000, 86_400_000);
    for name in ["sasl.kerberos.ticket.renew.window.factor", "sasl.kerberos.ticket.renew.jitter"] {
        if client.take::<String>(name).is_some() {
            client.note(name, format_args!("not needed: {RELOGIN_MS} says how often a ticket is fetched"));
        }
    }
    let module = find_module(client);
    if given.is_none() && client.is_set("sasl.mechanism") {
        return;
    }
    let mechanism = given.unwrap_or(Mechanism::Gssapi);
    let native = match mechanism {
        Mechanism::Gssapi => "GSSAPI",
        Mechanism::Plain => "PLAIN",
        Mechanism::Scram256 => "SCRAM-SHA-256",
        Mechanism::Scram512 => "SCRAM-SHA-512",
    };
    client.set("sasl.mechanism", native);
    let Some(mut module) = module else { return };
    let class = module.class.clone();
    // Java's two password modules only hold their options, so either serves any of those mechanisms.
    let login = match (class.rsplit('.').next().unwrap_or_default(), mechanism == Mechanism::Gssapi) {
        ("Krb5LoginModule", true) => kerberos(client, &mut module, service, relogin_ms),
        ("PlainLoginModule" | "ScramLoginModule", false) => password(client, &mut module),
        ("Krb5LoginModule" | "PlainLoginModule" | "ScramLoginModule", _) => {
            Err(format!("{class} does not go with {native}; set sasl.mechanism"))
        }
        _ => Err("the login module must be PlainLoginModule, ScramLoginModule or Krb5LoginModule".into()),
    };
    let unused = module.options.keys().next();
    let check = |()| unused.map_or(Ok(()), |name| Err(format!("the JAAS option {name} cannot be honoured")));
    if let Err(message) = login.and_then(check) {
        client.refuse::<()>(JAAS_LINE, message);
    }
}

/// The client's own login module, or else that of the process's JAAS file.
fn find_module(client: &mut Translation<'_, '_>) -> Option<Module> {
    let properties = &client.environment.properties;
    let (origin, modules) = match (client.take::<String>(JAAS_LINE), properties.get(JAAS_FILE)) {
        (Some(line), _) => (String::new(), jaas::modules(&line)),
        (None, Some(location)) => {
            // A second `=` tells Java to read no other file.
            let location = location.trim_start_matches('=');
            let path = Path::new(location.strip_prefix("file:").unwrap_or(location));
            let text = read_file(path).map_or_else(|error| cannot_read(client, path, &error), Some)?;
            let mut modules = jaas::entry(&text, "KafkaClient");
            for value in modules.iter_mut().flatten().flat_map(|module| module.options.values_mut()) {
                for (name, property) in properties {
                    *value = value.replace(&format!("${{{name}}}"), property);
                }
            }
            (format!("KafkaClient in {}: ", path.display()), modules)
        }
        (None, None) => {
            return client.refuse(JAAS_LINE, format_args!("must be set for SASL, unless -D{JAAS_FILE} is"));
        }
    };
    match modules {
        Ok(mut modules) if modules.len() == 1 => modules.pop(),
        Ok(modules) => client.refuse(
            JAAS_LINE,
            format_args!("{origin}one login module is needed, and there are {}", modules.len()),
        ),
        Err(message) => client.refuse(JAAS_LINE, format_args!("{origin}{message}")),
    }
}

fn cannot_read<T>(client: &mut Translation<'_, '_>, path: &Path, error: &io::Error) -> Option<T> {
    client.cannot_read(JAAS_LINE, error.kind(), format_args!("cannot read {}: {error}", path.display()))
}

fn read_file(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_JAAS_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_JAAS_FILE_BYTES {
        return Err(io::Error::other("it is over 1 MiB, so no JAAS file"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn password(client: &mut Translation<'_, '_>, module: &mut Module) -> Result<(), String> {
    module.options.get("password").into_iter().for_each(|password| keep_secret(password));
    for name in ["username", "password"] {
        let value = module.options.remove(name).filter(|value| !value.is_empty() && !value.contains('\0'));
        client.set(&format!("sasl.{name}"), value.ok_or_else(|| format!("the login module needs a {name}"))?);
    }
    if is_true(module, "tokenauth") {
        return Err("delegation tokens (tokenauth) cannot be used".into());
    }
    // The accounts of a broker's entry, from which a client's is often copied.
    module.options.retain(|name, _| !name.starts_with("user_") && name != "serviceName");
    Ok(())
}

fn kerberos(
    client: &mut Translation<'_, '_>,
    module: &mut Module,
    service: Option<String>,
    relogin_ms: u64,
) -> Result<(), String> {
    module.options.retain(|name, _| !NEEDLESS_OPTIONS.contains(&name.as_str()));
    let (uses_keytab, uses_cache) = (is_true(module, "useKeyTab"), is_true(module, "useTicketCache"));
    let [keytab, principal, own_service] =
        ["keyTab", "principal", "serviceName"].map(|name| module.options.remove(name));
    client.set("sasl.kerberos.service.name", own_service.or(service).as_deref().unwrap_or("kafka"));
    match (keytab, principal) {
        (Some(keytab), Some(principal)) if uses_keytab => {
            let path = PathBuf::parse(keytab.strip_prefix("file:").unwrap_or(&keytab))?;
            if format!("{}{principal}", path.display()).contains('\'') {
                return Err("keyTab and principal cannot have a ' in them".into());
            }
            if let Err(error) = File::open(&path) {
                cannot_read::<()>(client, &path, &error);
            }
            if std::env::var_os("KRB5CCNAME").is_none() && !client.environment.is_check {
                client.warn(
                    JAAS_LINE,
                    "the login replaces this user's Kerberos tickets; set KRB5CCNAME to keep them apart",
                );
            }
            client.set("sasl.kerberos.keytab", path.display());
            client.set("sasl.kerberos.principal", principal);
            client.set("sasl.kerberos.kinit.cmd", KINIT);
            client.set(RELOGIN_MS, relogin_ms);
        }
        // With 0, librdkafka leaves the tickets to whoever fetched them.
        _ if uses_cache => client.set(RELOGIN_MS, 0),
        _ => {
            return Err(
                "the login module needs useKeyTab=true with keyTab and principal, or useTicketCache=true"
                    .into(),
            );
        }
    }
    Ok(())
}

fn is_true(module: &mut Module, option: &str) -> bool {
    module.options.remove(option).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}
