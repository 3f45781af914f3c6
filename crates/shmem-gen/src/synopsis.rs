//! What the table has to say of each routine, for its man page.

use std::collections::BTreeMap;

use crate::routine::{Routine, prototypes};

/// A routine in all its forms.
#[derive(Default)]
pub struct Synopsis {
    /// Its name without `shmem_` and without a type.
    pub key: String,
    /// Its name without a type, and then that of every form.
    pub names: Vec<String>,
    /// `TYPE` and `TYPENAME` stand for each of [`types`](Self::types).
    pub declarations: Vec<String>,
    /// Each as in `uint (unsigned int)`.
    pub types: Vec<String>,
    pub arguments: Vec<String>,
}

pub fn synopses() -> Vec<Synopsis> {
    let (prototypes, mut pages) = (prototypes(), BTreeMap::<_, Synopsis>::new());
    for routine in prototypes.iter().flat_map(|prototype| prototype.routines()) {
        let title = routine.prototype.generic_name().replace("shmem_^", "");
        let page = pages.entry(title.clone()).or_default();
        page.key = title.trim_start_matches("shmem_").into();
        add(&mut page.names, [title.clone(), routine.name()]);
        let parameters = routine.parameters().into_iter().filter(|parameter| !parameter.c.is_empty());
        add(&mut page.arguments, parameters.map(|parameter| parameter.name));
        let Some(element) = routine.element.filter(|element| !element.is_untyped()) else {
            add(&mut page.declarations, [routine.declaration(&routine.name()) + ";"]);
            continue;
        };
        let declare =
            |name: &str| Routine { element: None, ..routine }.declaration(name).replace("T ", "TYPE ");
        let typed = routine.name().replacen(&format!("_{}_", element.name), "_TYPENAME_", 1);
        add(
            &mut page.declarations,
            routine.prototype.family.generic.then(|| declare(&title) + "; /* C11, C++ */"),
        );
        add(&mut page.declarations, [declare(&typed) + ";"]);
        add(&mut page.types, [format!("{} ({})", element.name, element.c)]);
    }
    pages.into_values().collect()
}

/// Appends those of `items` that `list` lacks.
fn add(list: &mut Vec<String>, items: impl IntoIterator<Item = String>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
