//! Looks for Hadoop's files where Flume's class path would have them.

use std::env;
use std::path::{self, PathBuf};

use flumen_component::Environment;

/// In the order in which Hadoop reads them.
const NAMES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];

/// Each file comes from the first folder that has it: `--conf`, Flume's class path, Hadoop's own.
pub(crate) fn find_files(environment: &Environment) -> Vec<String> {
    let class_path = environment.properties.get("java.class.path").into_iter().flat_map(env::split_paths);
    let folders: Vec<_> = (environment.conf_dir.clone().into_iter())
        .chain(class_path.filter(|path| !path.as_os_str().is_empty()))
        .chain(paths_in("FLUME_CLASSPATH"))
        .chain(paths_in("HADOOP_CONF_DIR").next().or_else(folder_of_installation))
        .collect();
    let find = |name| folders.iter().map(|folder| folder.join(name)).find(|file| file.exists());
    // Links stay as they are, since cluster managers switch configurations by them.
    let absolute = |file| Some(path::absolute(file).ok()?.display().to_string());
    NAMES.into_iter().filter_map(find).filter_map(absolute).collect()
}

fn folder_of_installation() -> Option<PathBuf> {
    let program = paths_in("PATH").map(|folder| folder.join("hadoop")).find(|program| program.is_file());
    let home_of_program = program.and_then(|link| Some(link.canonicalize().ok()?.parent()?.parent()?.into()));
    (paths_in("HADOOP_HOME").chain(paths_in("HADOOP_PREFIX")).chain(home_of_program))
        .flat_map(|home| [home.join("etc/hadoop"), home.join("conf")])
        .chain(["/etc/hadoop/conf", "/etc/hadoop"].map(PathBuf::from))
        .find(|folder| NAMES.iter().any(|name| folder.join(name).exists()))
}

fn paths_in(variable: &str) -> impl Iterator<Item = PathBuf> {
    let paths: Vec<_> = env::split_paths(&env::var_os(variable).unwrap_or_default()).collect();
    paths.into_iter().filter(|path| !path.as_os_str().is_empty())
}
