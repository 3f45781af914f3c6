//! Attribute caching (MPI 5.0, section 7.7), on communicators, datatypes and windows.

use std::sync::Arc;

use dunlin_mpi::{Alias, AttrValue, Identity, Keyval, Result, ensure, error, tolerate};
use parking_lot::Mutex;

use crate::arg::{self, Callback, IfAny};
use crate::errors::Identified;
use crate::handle::{self, Object, Stored};
use crate::{Abi, consts, kind, object, values};

/// What a keyval stands for.
#[derive(Clone)]
pub enum Key {
    /// With its constant, and a key for each kind of object under which to keep the values handed out.
    Predefined(i32, [Arc<Keyval>; 2]),
    User(Arc<Keyval>),
}

object!(Keyval: Key);

impl Object for Key {
    fn predefined(name: &'static str) -> Result<Self> {
        let row = values::NAMES.iter().position(|other| *other == name).expect("a predefined keyval");
        let keys = [kind::Comm::KIND, kind::Win::KIND]
            .map(|of| Keyval::new(of, |_, _, _| Ok(None), |_, _, _| Ok(())));
        Ok(Self::Predefined(values::STANDARD[row] as i32, keys))
    }

    fn alias(&self) -> Alias {
        if let Self::User(key) = self { key.alias.get() } else { Alias(0) }
    }

    fn set_alias(&self, alias: Alias) {
        if let Self::User(key) = self {
            key.alias.set(alias);
        }
    }
}

impl Key {
    pub(crate) fn set_proxies(&self, proxies: [usize; 2]) -> Result<()> {
        let is_new = matches!(self, Self::User(key) if key.proxies.set(proxies).is_ok());
        ensure!(is_new, Keyval, "the keyval is predefined, or has its proxies already");
        Ok(())
    }

    pub(crate) fn user(&self) -> Result<&Arc<Keyval>> {
        match self {
            Self::User(key) => Ok(key),
            Self::Predefined(..) => Err(error!(Keyval, "the keyval is predefined, and may only be read")),
        }
    }
}

/// How a binding passes a value. The numbers are those of MPICH's `MPII_` calls.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum Form {
    Pointer = 0,
    Aint = 1,
    Int = 3,
}

impl Form {
    fn of(value: &AttrValue) -> Self {
        match value {
            AttrValue::Pointer(_) => Self::Pointer,
            AttrValue::Aint(_) => Self::Aint,
            AttrValue::Int(_) => Self::Int,
        }
    }

    /// A value as a binding of this form sees it.
    #[inline]
    fn bits(self, value: &AttrValue) -> usize {
        if self == Self::Pointer { value.as_pointer() } else { value.as_integer() as usize }
    }

    pub(crate) fn value(self, bits: usize) -> AttrValue {
        match self {
            Self::Pointer => AttrValue::Pointer(bits),
            Self::Aint => AttrValue::Aint(Arc::new(bits as isize)),
            Self::Int => AttrValue::Int(Arc::new(bits as i32)),
        }
    }
}

impl arg::FromArg<kind::Int> for Form {
    fn from_arg(value: i64) -> Result<Self> {
        let found = [Self::Pointer, Self::Aint, Self::Int].into_iter().find(|form| *form as i64 == value);
        found.ok_or_else(|| error!(Arg, "that is no form of an attribute"))
    }
}

/// What the program gave for a key.
struct Callbacks<A> {
    copy: Callback<A>,
    delete: Callback<A>,
    state: usize,
}

impl<A: Abi> Callbacks<A> {
    /// Where the standard ABI has `MPI_COMM_DUP_FN` and its kin.
    const DUPLICATE: usize = 1;

    fn copy(&self, object: A::Handle, key: &Keyval, value: &AttrValue) -> Result<Option<AttrValue>> {
        type Direct<H> = unsafe extern "C" fn(H, i32, usize, usize, &mut usize, &mut i32) -> i32;
        type Proxy<H> = unsafe extern "C" fn(usize, H, i32, usize, Form, isize, &mut usize, &mut i32) -> i32;
        let Self { copy, state, .. } = *self;
        if copy.is_null() || copy.address() == Self::DUPLICATE {
            return Ok((!copy.is_null()).then(|| value.clone()));
        }
        let (keyval, mut new, mut keep) = (Self::keyval(key), 0, 0);
        let form = key.proxies.get().map_or(Form::Pointer, |_| Form::of(value));
        // SAFETY: the program gave functions of these types.
        let code = unsafe {
            match key.proxies.get() {
                None => {
                    copy.cast::<Direct<_>>()(object, keyval, state, value.as_pointer(), &mut new, &mut keep)
                }
                Some(&[proxy, _]) => {
                    let (proxy, old) = (copy.at(proxy).cast::<Proxy<_>>(), value.as_integer());
                    proxy(copy.address(), object, keyval, state, form, old, &mut new, &mut keep)
                }
            }
        };
        copy.outcome(code, "the attribute's copy function")?;
        // A value from Fortran that C passes on unchanged must keep the storage that it points to.
        Ok((keep != 0).then(|| if new == value.as_pointer() { value.clone() } else { form.value(new) }))
    }

    fn delete(&self, object: A::Handle, key: &Keyval, value: &AttrValue) -> Result<()> {
        type Direct<H> = unsafe extern "C" fn(H, i32, usize, usize) -> i32;
        type Proxy<H> = unsafe extern "C" fn(usize, H, i32, Form, isize, usize) -> i32;
        let (Self { delete, state, .. }, keyval) = (self, Self::keyval(key));
        if delete.is_null() {
            return Ok(());
        }
        // SAFETY: the program gave functions of these types.
        let code = unsafe {
            match key.proxies.get() {
                None => delete.cast::<Direct<_>>()(object, keyval, value.as_pointer(), *state),
                Some(&[_, proxy]) => {
                    let proxy = delete.at(proxy).cast::<Proxy<_>>();
                    proxy(delete.address(), object, keyval, Form::of(value), value.as_integer(), *state)
                }
            }
        };
        delete.outcome(code, "the attribute's delete function")
    }

    fn keyval(key: &Keyval) -> i32 {
        handle::integer::<A, kind::Keyval>(key.alias.get().0)
    }
}

pub fn create_keyval<A: Abi, K: Identified>(
    copy: Callback<A>,
    delete: Callback<A>,
    state: usize,
) -> Result<Key> {
    let [on_copy, on_delete] = [(); 2].map(|()| Callbacks { copy, delete, state });
    let key = Keyval::new(
        K::KIND,
        move |Alias(id), key, value| on_copy.copy(copy.handle::<K>(id), key, value),
        move |Alias(id), key, value| on_delete.delete(delete.handle::<K>(id), key, value),
    );
    Ok(Key::User(key))
}

/// Keys that the program has freed while attributes used them. Their keyvals stay valid until those are
/// gone, since callbacks are given the keyval and may use it.
static RETIRED: Mutex<Vec<Arc<Keyval>>> = Mutex::new(Vec::new());

pub fn free_keyval<K: Identified>(key: &Key) -> Result<()> {
    let user = key.user()?;
    ensure!(user.kind == K::KIND, Keyval, "the key is for a {}, not a {}", user.kind, K::KIND);
    if Arc::strong_count(user) == 1 {
        // Only the table holds the key, and the entry point takes it from there.
        return Ok(());
    }
    let (table, user, mut retired) = (kind::Keyval::table(), user.clone(), RETIRED.lock());
    if retired.iter().any(|other| Arc::ptr_eq(other, &user)) {
        tolerate("freeing a keyval twice");
        // The entry point gives up one handle, and this list must keep its own.
        table.insert(key.clone());
        return Ok(());
    }
    // A count of 2 means that only this list and the table hold the key, so no attribute uses it.
    retired
        .extract_if(.., |key| Arc::strong_count(key) == 2)
        .for_each(|key| table.release(key.alias.get().0));
    table.insert(key.clone());
    retired.push(user);
    Ok(())
}

pub fn set_attr(object: &Identity, key: &Key, value: usize) -> Result<()> {
    object.set_attr(key.user()?, AttrValue::Pointer(value))
}

pub fn delete_attr(object: &Identity, key: &Key) -> Result<()> {
    object.delete_attr(key.user()?)
}

#[inline]
pub fn get_attr<A: Abi, K: Stored>(object: &K::Object, key: &Key) -> Result<(IfAny<usize>, bool)> {
    get_attr_as::<A, K>(object, key, Form::Pointer)
}

#[inline]
pub fn get_attr_as<A: Abi, K: Stored>(
    object: &K::Object,
    key: &Key,
    form: Form,
) -> Result<(IfAny<usize>, bool)> {
    let identity = object.identity().expect("an object that takes attributes");
    let value = match key {
        Key::User(key) => identity.attr(key, |value| form.bits(value))?,
        Key::Predefined(constant, keys) => {
            match (keys.iter().find(|key| key.kind == identity.kind()), object.predefined_attr(*constant)) {
                (Some(key), Some(number)) => keep(identity, key, predefined::<A>(*constant, number), form)?,
                _ => None,
            }
        }
    };
    Ok((IfAny(value), value.is_some()))
}

/// C gets a pointer to a predefined number, so the object keeps that, at one address while it does not change.
fn keep(
    identity: &Identity,
    key: &Arc<Keyval>,
    (own, number): (Form, isize),
    form: Form,
) -> Result<Option<usize>> {
    let current = |kept: &AttrValue| (kept.as_integer() == number).then(|| form.bits(kept));
    if let Some(Some(bits)) = identity.attr(key, current)? {
        return Ok(Some(bits));
    }
    identity.set_attr(key, own.value(number as usize))?;
    identity.attr(key, |kept| form.bits(kept))
}

/// The C type of a predefined attribute, and its value in the ABI's numbering.
fn predefined<A: Abi>(constant: i32, number: isize) -> (Form, isize) {
    let encode = match constant {
        consts::WIN_BASE => return (Form::Pointer, number),
        consts::WIN_SIZE => return (Form::Aint, number),
        consts::WIN_CREATE_FLAVOR => arg::encode::<A, kind::WinFlavor>,
        consts::WIN_MODEL => arg::encode::<A, kind::WinModel>,
        consts::HOST | consts::IO => arg::encode::<A, kind::Rank>,
        consts::LASTUSEDCODE => arg::encode::<A, kind::Code>,
        _ => arg::encode::<A, kind::Int>,
    };
    (Form::Int, encode(number as i64) as isize)
}

/// Defines the predefined attribute callbacks of an ABI in which they are functions.
#[macro_export]
macro_rules! attribute_callbacks {
    (duplicate: $($duplicate:ident)*; skip: $($skip:ident)*; ignore: $($ignore:ident)*) => {
        $(#[unsafe(no_mangle)]
        extern "C" fn $duplicate(_: usize, _: i32, _: usize, old: usize, new: &mut usize, flag: &mut i32) -> i32 {
            (*new, *flag) = (old, 1);
            0
        })*
        $(#[unsafe(no_mangle)]
        extern "C" fn $skip(_: usize, _: i32, _: usize, _: usize, _: usize, flag: &mut i32) -> i32 {
            *flag = 0;
            0
        })*
        $(#[unsafe(no_mangle)]
        extern "C" fn $ignore() -> i32 {
            0
        })*
    };
}
