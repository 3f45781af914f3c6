//! A man page for each call of MPI and OpenSHMEM. The generators' tables give the prototypes, and `mpi.txt` and
//! `shmem.txt` the words.

mod glossary;

use std::path::Path;

use anyhow::{Context, Result};
use glossary::Glossary;

use super::Prefix;
use crate::VERSION;

/// The other forms of a call: what is added to its name, and what is added to its summary.
const FORMS: [(&str, &str); 6] = [
    ("_init", ", each time that a persistent request is started"),
    ("_begin", ": the first half of the split call"),
    ("_end", ": the second half of the split call"),
    ("_x", " (deprecated; use the form that ends in _c)"),
    ("_nbi", ", completing at the next shmem_quiet"),
    ("_vector", ", with a value for each variable"),
];

const MPI_ERRORS: &str = "An error calls the error handler of the communicator, window, file or session. By default \
    that ends the job, except for a file. Otherwise the call returns the error's code, and MPI_Error_string tells its \
    cause. Success is MPI_SUCCESS.";

struct Page {
    /// The first is the page's own, and the others refer to it.
    names: Vec<String>,
    summary: String,
    /// Headings, each with its declarations.
    synopses: Vec<(&'static str, String)>,
    /// The label and the meaning of each argument.
    arguments: Vec<(String, &'static str)>,
    /// Further sections: headings, each with its text.
    notes: Vec<(&'static str, String)>,
}

/// Writes the pages into an installation.
pub fn install(prefix: &Path) -> Result<()> {
    let prefix = Prefix::open(prefix)?;
    for page in mpi_pages()?.into_iter().chain(shmem_pages()?) {
        let (own, others) = page.names.split_first().context("a page has a name")?;
        prefix.write(format!("share/man/man3/{own}.3"), &page.roff())?;
        for other in others {
            prefix.write(format!("share/man/man3/{other}.3"), &format!(".so man3/{own}.3\n"))?;
        }
    }
    Ok(())
}

fn mpi_pages() -> Result<Vec<Page>> {
    let glossary = Glossary::new(include_str!("mpi.txt"));
    let page = |call: dunlin_gen::Synopsis| {
        let (base, summary) = summary(&glossary, call.key)?;
        let argument = |&(name, direction): &(&str, &str)| {
            let meaning = glossary.argument(&[call.key, &base, call.chapter, direction], name);
            let meaning =
                meaning.with_context(|| format!("mpi.txt does not explain {name} of {}", call.key))?;
            Ok((format!("{name} ({direction})"), meaning))
        };
        let errors = match call.chapter {
            "tool" => "The call returns MPI_SUCCESS or the error's code. It calls no error handler.",
            _ => MPI_ERRORS,
        };
        let mut notes = Vec::from_iter(call.can_fail.then(|| ("ERRORS", errors.into())));
        let blocking = (base != call.key).then(|| format!("MPI_{base}(3), "));
        notes.push(("SEE ALSO", blocking.unwrap_or_default() + "mpicc(1), mpifort(1), mpiexec(1)"));
        let arguments = call.arguments.iter().map(argument).collect::<Result<_>>()?;
        Ok(Page { names: call.names, summary, synopses: call.declarations, arguments, notes })
    };
    dunlin_gen::synopses().into_iter().map(page).collect()
}

fn shmem_pages() -> Result<Vec<Page>> {
    let glossary = Glossary::new(include_str!("shmem.txt"));
    let page = |routine: dunlin_shmem_gen::Synopsis| {
        let (base, summary) = summary(&glossary, &routine.key)?;
        let argument = |name: &String| {
            let meaning = glossary.argument(&[&base], name);
            Ok((
                name.clone(),
                meaning.with_context(|| format!("shmem.txt does not explain {name} of {base}"))?,
            ))
        };
        let arguments = routine.arguments.iter().map(argument).collect::<Result<_>>()?;
        let types = format!("TYPENAME and its TYPE are one of: {}.", routine.types.join(", "));
        let mut notes = Vec::from_iter((!routine.types.is_empty()).then_some(("TYPES", types)));
        notes.push(("SEE ALSO", "oshcc(1), oshrun(1)".into()));
        let synopses = vec![("C", format!("#include <shmem.h>\n\n{}", routine.declarations.join("\n")))];
        Ok(Page { names: routine.names, summary, synopses, arguments, notes })
    };
    dunlin_shmem_gen::synopses().into_iter().map(page).collect()
}

/// The call of which `name` is a form, or else `name` itself, and the summary of `name`.
fn summary(glossary: &Glossary, name: &str) -> Result<(String, String)> {
    let forms =
        FORMS.iter().filter_map(|&(ending, added)| Some((name.strip_suffix(ending)?.to_owned(), added)));
    let nonblocking = match name.strip_prefix('I').filter(|rest| !rest.is_empty()) {
        Some(rest) => rest[..1].to_uppercase() + &rest[1..],
        None => name.replacen("_i", "_", 1),
    };
    let mut candidates =
        [(name.to_owned(), "")].into_iter().chain(forms).chain([(nonblocking, " (nonblocking)")]);
    let found =
        candidates.find_map(|(base, added)| glossary.call(&base).map(|summary| (base, summary + added)));
    found.with_context(|| format!("the tables in xtask/src/install/manual have no summary of {name}"))
}

impl Page {
    fn roff(&self) -> String {
        let name = &self.names[0];
        let mut page = format!(".TH {name} 3 \"\" \"Dunlin {VERSION}\" \"Dunlin\"\n.nh\n.ad l\n");
        page += &format!(".SH NAME\n{name} \\- {}\n.SH SYNOPSIS\n", self.summary);
        for (heading, declarations) in &self.synopses {
            let lines: String = declarations.lines().map(|line| fold(line) + "\n").collect();
            page += &format!(".SS \"{heading}\"\n.nf\n{lines}.fi\n");
        }
        page += if self.arguments.is_empty() { "" } else { ".SH ARGUMENTS\n" };
        for (label, meaning) in &self.arguments {
            page += &format!(".TP\n.B \"{label}\"\n{meaning}\n");
        }
        for (heading, text) in &self.notes {
            page += &format!(".SH \"{heading}\"\n{text}\n");
        }
        page
    }
}

/// Breaks a declaration after commas, so that it fits a terminal.
fn fold(line: &str) -> String {
    const WIDTH: usize = 70;
    let (mut folded, mut column) = (String::new(), 0);
    for piece in line.split_inclusive(", ") {
        if column > 0 && column + piece.len() > WIDTH {
            folded = folded.trim_end().to_owned() + "\n        ";
            column = 8;
        }
        folded += piece;
        column += piece.len();
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_and_argument_is_explained_on_one_page() {
        let pages: Vec<_> = mpi_pages().unwrap().into_iter().chain(shmem_pages().unwrap()).collect();
        let mut names: Vec<_> = pages.iter().flat_map(|page| page.names.clone()).collect();
        names.sort();
        assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
        for name in dunlin_shmem_gen::routine_names().into_iter().chain(["MPI_Send_c".into()]) {
            assert!(names.binary_search(&name).is_ok(), "{name}");
        }
        let page = pages.iter().find(|page| page.names[0] == "MPI_Ibcast").unwrap().roff();
        for text in [
            "every process (nonblocking)",
            "int MPI_Ibcast_c(",
            "type(MPI_Comm), intent(in) :: comm",
            "at the root",
        ] {
            assert!(page.contains(text), "{text} in {page}");
        }
    }
}
