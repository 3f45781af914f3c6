//! Open MPI's parameter files: `mca-params.conf`, and those of `--tune` and `--am`.
//!
//! Open MPI goes on after a line that it cannot use, and the files serve it as well as us. So here too such a
//! line draws a warning, and never stops a job.

use std::path::Path;

use crate::error::{Error, Warning};
use crate::resolve::{Resolved, Source};

impl Resolved {
    pub(crate) fn read_mca(&mut self, path: &Path, text: &str) {
        let origin = Source::File(path.into());
        if text.contains('\0') {
            return self.pass_over(format!("{origin} is not UTF-8 text"));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut in_comment = false;
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let line = without_comments(line, &mut in_comment);
            let is_understood = match line.split_once('=') {
                _ if line.is_empty() => true,
                _ if line.starts_with('-') => self.read_mca_flags(line, &origin).is_some(),
                Some((name, value)) => {
                    self.set_or_warn(name, value.trim().trim_matches(['"', '\'']), &origin);
                    true
                }
                None => false,
            };
            if !is_understood {
                self.pass_over(format!("line {number} of {origin} is not of the form name = value"));
            }
        }
    }

    /// Reads a line such as `-x A=b --mca name value`.
    fn read_mca_flags(&mut self, line: &str, origin: &Source) -> Option<()> {
        let mut words = shlex::split(line)?.into_iter();
        while let Some(flag) = words.next() {
            match flag.trim_start_matches('-') {
                "x" => self.exports.push(words.next()?),
                "mca" | "gmca" | "omca" | "prtemca" | "pmixmca" => {
                    self.set_or_warn(&words.next()?, &words.next()?, origin);
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn set_or_warn(&mut self, name: &str, value: &str, origin: &Source) {
        self.set_mca(name, value, origin.clone())
            .unwrap_or_else(|error: Error| self.pass_over(error.to_string()));
    }

    fn pass_over(&mut self, fault: String) {
        self.warnings.push(Warning { name: String::new(), message: format!("{fault}; going on without it") });
    }
}

/// The line, trimmed, without `#`, `//` and `/* */` comments. A variable's value may hold any of these marks,
/// as `A=/data/*#1` does, so it ends only at a `#` that follows a space.
fn without_comments<'a>(mut line: &'a str, in_comment: &mut bool) -> &'a str {
    loop {
        if *in_comment {
            let Some((_, rest)) = line.split_once("*/") else { return "" };
            (line, *in_comment) = (rest, false);
        }
        match line.trim_start().strip_prefix("/*") {
            Some(rest) => (line, *in_comment) = (rest, true),
            None => break,
        }
    }
    let line = line.trim();
    let holds_variables = line.starts_with('-') || line.starts_with("mca_base_env_list");
    let begins_comment = |at: &usize| !holds_variables || line[..*at].ends_with(char::is_whitespace);
    let end = line.match_indices('#').map(|(at, _)| at).find(begins_comment);
    if line.starts_with("//") { "" } else { line[..end.unwrap_or(line.len())].trim_end() }
}
