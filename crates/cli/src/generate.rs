//! The files that an installation takes from this program.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

use crate::commands::{self, Generate};
use crate::{LAUNCHERS, info, wrapper};

const REDIRECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/redirect.so"));

/// Writes what is asked for, and returns what is to be printed.
pub fn generate(what: &Generate) -> Result<String> {
    match what {
        Generate::Aliases => {
            return Ok(LAUNCHERS.into_iter().chain(wrapper::names()).flat_map(|name| [name, "\n"]).collect());
        }
        Generate::Parameters => return Ok(info::markdown()),
        Generate::Redirect { dir } => {
            create(&dir.join(dunlin_launcher::REDIRECT_LIBRARY))?.write_all(REDIRECT)?;
        }
        Generate::Share { dir } => share(dir)?,
    }
    Ok(String::new())
}

fn share(folder: &Path) -> Result<()> {
    let manuals = folder.join("man/man1");
    fs::create_dir_all(&manuals).with_context(|| format!("cannot make {}", manuals.display()))?;
    let launchers = LAUNCHERS.map(commands::launcher);
    for command in [commands::dunlin()].into_iter().chain(wrapper::names().map(wrapper::manual)) {
        clap_mangen::generate_to(command, &manuals)?;
    }
    for command in &launchers {
        launcher_manual(command, &mut create(&manuals.join(format!("{}.1", command.get_name())))?)?;
    }
    for mut command in launchers.into_iter().chain([commands::dunlin()]) {
        let name = command.get_name().to_owned();
        for (shell, file) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/site-functions/_{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        ] {
            clap_complete::generate(shell, &mut command, &name, &mut create(&folder.join(file))?);
        }
    }
    Ok(())
}

/// The usual synopsis would list every flag.
fn launcher_manual(command: &clap::Command, page: &mut File) -> std::io::Result<()> {
    let manual = clap_mangen::Man::new(command.clone());
    manual.render_title(page)?;
    manual.render_name_section(page)?;
    writeln!(page, ".SH SYNOPSIS\n.B {}\n{}", command.get_name(), commands::LAUNCHER_USAGE)?;
    manual.render_description_section(page)?;
    manual.render_options_section(page)?;
    page.write_all(include_bytes!("mpiexec.man"))
}

fn create(path: &Path) -> Result<File> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path));
    made.with_context(|| format!("cannot write {}", path.display()))
}
