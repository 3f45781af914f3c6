//! Info objects: ordered hints (MPI 5.0, chapter 10).

use std::str::FromStr;

use crate::Result;

/// Keys and values, in the order in which the keys were first set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    entries: Vec<(String, String)>,
}

impl Info {
    /// Stands for `MPI_INFO_NULL` where a call takes hints.
    pub const EMPTY: &Self = &Self::new();

    pub const fn new() -> Self {
        Self { entries: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// A hint as a number or the like. One that does not parse is ignored, as any hint may be.
    pub fn parse<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.trim().parse().ok()
    }

    /// A hint that is `true` or `false`, in any letter case.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.trim().to_ascii_lowercase().parse().ok()
    }

    /// The limits on lengths differ between ABIs, so the bindings check them.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        match self.entries.iter_mut().find(|(name, _)| name == key) {
            Some((_, old)) => *old = value.to_string(),
            None => self.entries.push((key.to_owned(), value.to_string())),
        }
    }

    pub fn delete(&mut self, key: &str) -> Result<()> {
        ensure!(self.get(key).is_some(), InfoNokey, "the info object has no key {key:?}");
        self.entries.retain(|(name, _)| name != key);
        Ok(())
    }

    pub fn nth_key(&self, n: usize) -> Result<&str> {
        let (key, _) = self.iter().nth(n).ok_or_else(|| error!(Arg, "no key {n} among {}", self.len()))?;
        Ok(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl<K: AsRef<str>, V: ToString> Extend<(K, V)> for Info {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.set(key.as_ref(), value);
        }
    }
}

impl<K: AsRef<str>, V: ToString> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut info = Self::new();
        info.extend(entries);
        info
    }
}
