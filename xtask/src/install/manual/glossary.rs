//! The tables of words. A line is `keys: text` under a heading such as `[calls]`; spaces separate its keys.

use std::collections::HashMap;

pub(super) struct Glossary(HashMap<(&'static str, &'static str), &'static str>);

impl Glossary {
    pub fn new(table: &'static str) -> Self {
        let (mut entries, mut section) = (HashMap::new(), "");
        for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.split_once(": ") {
                Some((keys, text)) => entries.extend(keys.split(' ').map(|key| ((section, key), text))),
                None => section = line.trim_matches(['[', ']']),
            }
        }
        Self(entries)
    }

    /// The summary of a call, from its own line or from one in which `*` stands for a word of `[objects]`.
    pub fn call(&self, name: &str) -> Option<String> {
        let by_object = |word| {
            let object = self.0.get(&("objects", word))?;
            Some(self.0.get(&("calls", &*name.replacen(word, "*", 1)))?.replace('*', object))
        };
        self.0.get(&("calls", name)).map(|&text| text.into()).or_else(|| name.split('_').find_map(by_object))
    }

    /// What an argument is: the line `scope.name` for the first of `scopes` that has one, or else the line `name`.
    pub fn argument(&self, scopes: &[&str], name: &str) -> Option<&'static str> {
        let mut keys = scopes.iter().map(|scope| format!("{scope}.{name}")).chain([name.into()]);
        keys.find_map(|key| self.0.get(&("arguments", &*key)).copied())
    }
}
