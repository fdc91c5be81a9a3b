//! What Flume's start script does before the JVM runs: it sources `flume-env.sh`.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cli::{SystemProperties, take_jvm_flag};

/// Set to our process id once the script has been sourced, so that a child agent sources its own.
const SOURCED_BY: &str = "FLUMEN_ENV_SOURCED_BY";

const KERBEROS_FILE: &str = "KRB5_CONFIG";

/// Sources the script, if there is one, by replacing this process with a shell that then becomes
/// us again. Returns the system properties, with those from the environment under the `given` ones.
pub(crate) fn apply_flume_env(conf_dir: Option<&Path>, given: SystemProperties) -> Result<SystemProperties> {
    let own_id = std::process::id().to_string();
    let script =
        conf_dir.map(|dir| Path::new(".").join(dir).join("flume-env.sh")).filter(|script| script.is_file());
    if let Some(script) = script.filter(|_| env::var(SOURCED_BY).as_ref() != Ok(&own_id)) {
        let error = Command::new("bash")
            .args(["-c", r#"flumen_command=("$@"); . "$0" >&2; export JAVA_OPTS FLUME_{JAVA_OPTS,CLASSPATH} HADOOP_{CONF_DIR,HOME,PREFIX}; exec "${flumen_command[@]}""#])
            .arg(&script)
            .arg(own_path()?)
            .args(env::args_os().skip(1))
            .env(SOURCED_BY, own_id)
            .exec();
        return Err(error).with_context(|| format!("cannot run bash, to source {}", script.display()));
    }

    let mut properties = SystemProperties::new();
    let known = [
        ("user.home", env::home_dir()),
        ("user.dir", env::current_dir().ok()),
        ("java.io.tmpdir", Some(env::temp_dir())),
    ];
    properties.extend(
        known.into_iter().filter_map(|(name, path)| Some((name.to_owned(), path?.to_str()?.to_owned()))),
    );
    properties.extend(env::var("USER").map(|user| ("user.name".to_owned(), user)));
    for options in ["JAVA_OPTS", "FLUME_JAVA_OPTS"].into_iter().flat_map(env::var) {
        for option in options.split_whitespace() {
            take_jvm_flag(option, &mut properties);
        }
    }
    properties.extend(given);

    // The Kerberos library reads only the variable, which a running process cannot safely set.
    let kerberos_file = properties.get("java.security.krb5.conf");
    if let Some(file) = kerberos_file.filter(|file| env::var(KERBEROS_FILE).as_ref() != Ok(file)) {
        let error = Command::new(own_path()?).args(env::args_os().skip(1)).env(KERBEROS_FILE, file).exec();
        return Err(error).context("cannot start again, for -Djava.security.krb5.conf");
    }
    Ok(properties)
}

fn own_path() -> Result<PathBuf> {
    env::current_exe().context("cannot find this program's own path")
}
