//! Shell completions and man pages, made from the command line's own definition.

use crate::cli::Arguments;
use crate::output::say;
use capply_sql::{Error, Result};
use clap::CommandFactory;
use std::path::Path;

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "capply", &mut script);
    say(String::from_utf8_lossy(&script).trim_end());
    Ok(())
}

pub fn man_pages(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Arguments::command(), folder)).map_err(
        |error| {
            Error::setup(format!("cannot write to {}: {error}", folder.display()), "name a folder that you may write")
        },
    )
}
