//! Attribute caching (MPI 5.0, section 7.7), for every kind of object. No callback runs under a lock.

use std::sync::{Arc, OnceLock};

use crate::{Alias, AliasCell, Identity, ObjectKind, Result};

/// An attribute's value, which remembers the language that set it (section 19.3.7).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AttrValue {
    /// Set from C.
    Pointer(usize),
    /// Set from Fortran as an address-sized integer.
    Aint(Arc<isize>),
    /// Set from Fortran by the deprecated calls, or predefined.
    Int(Arc<i32>),
}

impl AttrValue {
    /// As C sees it: an integer is reached through a pointer, which is valid while the attribute is set.
    #[inline]
    pub fn as_pointer(&self) -> usize {
        match self {
            Self::Pointer(pointer) => *pointer,
            Self::Aint(value) => Arc::as_ptr(value).expose_provenance(),
            Self::Int(value) => Arc::as_ptr(value).expose_provenance(),
        }
    }

    /// As Fortran sees it.
    #[inline]
    pub fn as_integer(&self) -> isize {
        match self {
            Self::Pointer(pointer) => *pointer as isize,
            Self::Aint(value) => **value,
            Self::Int(value) => **value as isize,
        }
    }
}

/// An attribute key. Attributes keep it alive after the user has freed it.
pub struct Keyval<C: ?Sized = dyn Callbacks> {
    pub kind: ObjectKind,
    pub alias: AliasCell,
    /// The addresses of the functions through which another language's copy and delete callbacks are called.
    pub proxies: OnceLock<[usize; 2]>,
    callbacks: C,
}

/// The copy and the delete callback, which lie in the key's own allocation.
pub trait Callbacks: Send + Sync {
    fn copy(&self, object: Alias, key: &Keyval, value: &AttrValue) -> Result<Option<AttrValue>>;
    fn delete(&self, object: Alias, key: &Keyval, value: &AttrValue) -> Result<()>;
}

impl<Copy, Delete> Callbacks for (Copy, Delete)
where
    Copy: Fn(Alias, &Keyval, &AttrValue) -> Result<Option<AttrValue>> + Send + Sync,
    Delete: Fn(Alias, &Keyval, &AttrValue) -> Result<()> + Send + Sync,
{
    fn copy(&self, object: Alias, key: &Keyval, value: &AttrValue) -> Result<Option<AttrValue>> {
        self.0(object, key, value)
    }

    fn delete(&self, object: Alias, key: &Keyval, value: &AttrValue) -> Result<()> {
        self.1(object, key, value)
    }
}

impl Keyval {
    /// Both callbacks get the alias of the object that holds the attribute.
    pub fn new(
        kind: ObjectKind,
        copy: impl Fn(Alias, &Keyval, &AttrValue) -> Result<Option<AttrValue>> + Send + Sync + 'static,
        delete: impl Fn(Alias, &Keyval, &AttrValue) -> Result<()> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Keyval {
            kind,
            alias: AliasCell::new(),
            proxies: OnceLock::new(),
            callbacks: (copy, delete),
        })
    }
}

#[derive(Clone)]
pub(crate) struct Attribute {
    key: Arc<Keyval>,
    value: AttrValue,
}

impl Attribute {
    #[inline]
    fn has(&self, key: &Keyval) -> bool {
        std::ptr::addr_eq(&*self.key, key)
    }
}

impl Identity {
    /// What `read` makes of the value, if there is one.
    #[inline]
    pub fn attr<R>(&self, key: &Keyval, read: impl FnOnce(&AttrValue) -> R) -> Result<Option<R>> {
        ensure!(key.kind == self.kind(), Keyval, "the key is for a {}, not a {}", key.kind, self.kind());
        Ok(self.attributes.lock().iter().find(|attribute| attribute.has(key)).map(|found| read(&found.value)))
    }

    /// Deletes any earlier value first.
    pub fn set_attr(&self, key: &Arc<Keyval>, value: AttrValue) -> Result<()> {
        self.delete_attr(key)?;
        self.attributes.lock().push(Attribute { key: key.clone(), value });
        Ok(())
    }

    /// The attribute stays if its callback fails.
    pub fn delete_attr(&self, key: &Keyval) -> Result<()> {
        let Some(value) = self.attr(key, AttrValue::clone)? else { return Ok(()) };
        key.callbacks.delete(self.alias(), key, &value)?;
        // The caller's reference keeps the key, so nothing of the user's is dropped under the lock.
        self.attributes.lock().retain(|attribute| !attribute.has(key));
        Ok(())
    }

    /// Deletes every attribute, the newest first, and stops at a callback that fails.
    pub fn delete_attrs(&self) -> Result<()> {
        loop {
            let newest = self.attributes.lock().last().map(|attribute| attribute.key.clone());
            let Some(key) = newest else { return Ok(()) };
            self.delete_attr(&key)?;
        }
    }

    /// Gives `duplicate` what the copy callbacks return. After a failure it holds the copies made so far.
    pub fn copy_attrs_to(&self, duplicate: &Identity) -> Result<()> {
        let attributes = self.attributes.lock().clone();
        for Attribute { key, value } in attributes {
            if let Some(value) = key.callbacks.copy(self.alias(), &key, &value)? {
                duplicate.attributes.lock().push(Attribute { key, value });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::Errhandler;

    #[test]
    fn attributes_are_deleted_newest_first_and_callbacks_may_use_the_object() {
        static OBJECT: Identity = Identity::new(ObjectKind::Comm, Errhandler::Return);
        static DELETED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
        let delete = |_, key: &Keyval, value: &AttrValue| {
            assert_eq!(OBJECT.attr(key, AttrValue::clone)?.as_ref(), Some(value));
            DELETED.lock().push(value.as_pointer());
            Ok(())
        };
        let keys = [(); 2].map(|()| Keyval::new(ObjectKind::Comm, |_, _, _| Ok(None), delete));
        for (key, value) in [(0, 10), (1, 11), (0, 12)] {
            OBJECT.set_attr(&keys[key], AttrValue::Pointer(value)).unwrap();
        }
        OBJECT.delete_attrs().unwrap();
        assert_eq!(*DELETED.lock(), [10, 12, 11]);
    }
}
