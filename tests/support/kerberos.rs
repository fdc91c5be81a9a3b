//! MIT's KDC on loopback, with a realm of its own.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::{Finished, wait_until};

pub const REALM: &str = "FLUMEN.TEST";

/// Below the ports that the kernel hands out, so that it stays free while its server is down.
pub fn quiet_port() -> u16 {
    let ports = std::iter::repeat_with(|| fastrand::u16(10_000..30_000));
    ports.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Ends when it is dropped.
pub struct Kdc {
    dir: PathBuf,
    port: u16,
    child: Option<Child>,
}

impl Kdc {
    pub fn start(dir: &Path) -> Self {
        let mut kdc = Self { dir: dir.to_owned(), port: quiet_port(), child: None };
        let (address, dir) = (format!("127.0.0.1:{}", kdc.port), dir.display());
        let profile = format!(
            "[libdefaults]
             default_realm = {REALM}
             default_ccache_name = FILE:{dir}/tickets
             dns_lookup_kdc = false
             dns_lookup_realm = false
             dns_canonicalize_hostname = false
             udp_preference_limit = 1
             [realms]
             {REALM} = {{
             kdc = {address}
             kdc_listen = {address}
             kdc_tcp_listen = {address}
             database_name = {dir}/principals
             key_stash_file = {dir}/stash
             }}
             [logging]
             default = FILE:{dir}/kdc.log"
        );
        fs::create_dir_all(&kdc.dir).unwrap();
        fs::write(
            kdc.profile(),
            profile.lines().map(|line| line.trim().to_owned() + "\n").collect::<String>(),
        )
        .unwrap();
        Finished::of(kdc.command("kdb5_util").args(["create", "-s", "-P", "test"])).assert_says(0, &[]);
        kdc.resume();
        kdc
    }

    pub fn profile(&self) -> PathBuf {
        self.dir.join("krb5.conf")
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("KRB5_CONFIG", self.profile()).env("KRB5_KDC_PROFILE", self.profile());
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        command
    }

    /// Adds a principal whose tickets last for `life`, and returns the keytab `file`, now with its keys.
    pub fn add(&self, principal: &str, life: &str, file: &str) -> String {
        let keytab = self.dir.join(file).display().to_string();
        for words in [&["addprinc", "-randkey", "-maxlife", life][..], &["ktadd", "-k", &keytab]] {
            Finished::of(self.command("kadmin.local").args(words).arg(principal)).assert_says(0, &[]);
        }
        keytab
    }

    /// How often a principal has logged in.
    pub fn logins(&self, principal: &str) -> usize {
        let (log, grant) = (
            fs::read_to_string(self.dir.join("kdc.log")).unwrap(),
            format!(" {principal}@{REALM} for krbtgt/"),
        );
        log.lines().filter(|line| line.contains("ISSUE") && line.contains(&grant)).count()
    }

    pub fn resume(&mut self) {
        self.child =
            Some(self.command("krb5kdc").arg("-n").stderr(Stdio::null()).spawn().expect("it needs krb5kdc"));
        wait_until("the KDC listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn stop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Drop for Kdc {
    fn drop(&mut self) {
        self.stop();
    }
}
