use crate::{Error, Result};
use std::path::PathBuf;

/// The one with standard lengths first.
const FILES: [&str; 2] = ["libdb2o.so", "libdb2.so"];

/// Looks where IBM's installers, and its own variables, put the driver.
pub fn find_driver() -> Result<String> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let homes =
        ["IBM_DB_HOME", "DB2_CLI_DRIVER_INSTALL_PATH", "DB2_HOME"].into_iter().filter_map(variable).map(PathBuf::from);
    let usual = ["/opt/ibm/clidriver", "/opt/ibm/dsdriver", "/opt/ibm/odbc_cli/clidriver"].map(PathBuf::from);
    let homes = homes.chain(std::env::home_dir().map(|home| home.join("sqllib"))).chain(usual);
    let libraries = variable("LD_LIBRARY_PATH").unwrap_or_default();
    let folders =
        homes.flat_map(|home| ["lib64", "lib"].map(|lib| home.join(lib))).chain(std::env::split_paths(&libraries));
    let mut paths =
        folders.filter(|folder| folder.is_absolute()).flat_map(|folder| FILES.map(|file| folder.join(file)));
    paths.find(|path| path.is_file()).map(|path| path.display().to_string()).ok_or_else(|| {
        Error::setup(
            "IBM's driver for Db2, libdb2o.so or libdb2.so, is not where it usually is",
            "install it and set IBM_DB_HOME to its clidriver folder, or add ?driver=/PATH to the URL",
        )
    })
}
