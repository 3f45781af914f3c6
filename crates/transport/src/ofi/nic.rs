//! One domain with its endpoint: every call into a provider is made here.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};

use dunlin_datatype::DeviceAllocation;

use super::abi::{self, Completion, Context, Failure, Fid, Info};
use super::library::Library;
use crate::{Access, Region};

/// libfabric's operators, in the order of [`AtomicOp`](crate::AtomicOp).
const OPERATORS: [c_int; 7] =
    [abi::ATOMIC_READ, abi::ATOMIC_WRITE, abi::SUM, abi::BAND, abi::BOR, abi::BXOR, abi::CSWAP];

/// A libfabric error code, positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Code(pub c_int);

impl Code {
    /// Nothing was queued: read completions, and try again.
    pub const AGAIN: Self = Self(libc::EAGAIN);

    #[inline]
    fn check(returned: isize) -> Result<usize, Self> {
        usize::try_from(returned).map_err(|_| Self(-returned as c_int))
    }
}

/// An object of the provider's, closed when dropped.
struct Object<T>(NonNull<T>);

impl<T> Object<T> {
    fn open(open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self, Code> {
        let mut made = null_mut();
        Code::check(open(&raw mut made) as isize)?;
        NonNull::new(made).map(Self).ok_or(Code(libc::EINVAL))
    }

    #[inline]
    fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    fn fid(&self) -> *mut Fid {
        self.raw().cast()
    }

    fn bind<U>(&self, other: &Object<U>, flags: u64) -> Result<usize, Code> {
        // SAFETY: both are open, and every object starts with its `Fid`.
        Code::check(unsafe { ((*self.fid()).ops.bind)(self.fid(), other.fid(), flags) } as isize)
    }

    fn enable(&self) -> Result<usize, Code> {
        // SAFETY: as for `bind`; this command takes no argument.
        Code::check(unsafe { ((*self.fid()).ops.control)(self.fid(), abi::ENABLE, null_mut()) } as isize)
    }
}

impl Object<abi::Cq> {
    /// The queue must have been opened with `FI_WAIT_FD`.
    fn wait_fd(&self) -> Option<c_int> {
        let mut fd: c_int = -1;
        // SAFETY: for such a queue the command writes one descriptor.
        let code = unsafe { ((*self.fid()).ops.control)(self.fid(), abi::GETWAIT, (&raw mut fd).cast()) };
        (code == 0).then_some(fd)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and its owner drops it before the objects that it depends on.
        unsafe { ((*self.fid()).ops.close)(self.fid()) };
    }
}

/// Memory that is registered with a [`Nic`], which it must not outlive.
pub(super) struct Registration {
    _region: Object<abi::Mr>,
    pub descriptor: *mut c_void,
    pub key: u64,
}

/// What the provider demands and allows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub inject: usize,
    pub message: usize,
    pub receives: usize,
    pub tag_bits: u32,
    /// Whether gets and puts take GPU memory.
    pub has_hmem: bool,
    mr_mode: c_int,
    key_mask: u64,
}

impl Limits {
    /// # Safety
    /// `info` is an entry of the answer to `fi_getinfo`.
    pub unsafe fn of(info: *const Info) -> Self {
        // SAFETY: such an entry has every attribute structure.
        unsafe {
            let attributes = &*(*info).domain_attr;
            Self {
                inject: (*(*info).tx_attr).inject_size,
                message: (*(*info).ep_attr).max_msg_size,
                receives: (*(*info).rx_attr).size,
                // The format's leading zeroes are bits that the provider keeps for itself.
                tag_bits: Some((*(*info).ep_attr).mem_tag_format)
                    .filter(|&format| format != 0)
                    .map_or(64, |format| format.ilog2() + 1),
                has_hmem: (*info).caps & abi::HMEM != 0,
                mr_mode: attributes.mr_mode,
                key_mask: u64::MAX >> (64 - 8 * attributes.mr_key_size.clamp(1, 8)),
            }
        }
    }

    /// Whether the local buffer of an operation must be registered too.
    pub fn registers_local(&self) -> bool {
        self.mr_mode & abi::MR_LOCAL != 0
    }

    /// Whether peers address a region by virtual address, and not from its start.
    pub fn uses_addresses(&self) -> bool {
        self.mr_mode & abi::MR_VIRT_ADDR != 0
    }

    /// Whether registering pins pages, and so takes time.
    pub fn pins(&self) -> bool {
        self.mr_mode & (abi::MR_ALLOCATED | abi::MR_LOCAL) != 0
    }
}

/// The arguments of a get or put, which stay in place until it completes for the sake of `FI_ASYNC_IOV`.
#[repr(C)]
pub(super) struct Rma {
    pub local: libc::iovec,
    pub descriptor: *mut c_void,
    pub remote: abi::RmaIov,
}

/// The other end of a send or receive.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub address: u64,
    /// A tag and the bits of it to ignore, only where the provider was asked to match tags.
    pub tag: Option<(u64, u64)>,
}

/// The fields are in the order of closing.
pub(super) struct Nic {
    endpoint: Option<Object<abi::Endpoint>>,
    /// Those that must outlive the endpoint's posted operations.
    kept: Vec<Registration>,
    queue: Object<abi::Cq>,
    addresses: Object<abi::Av>,
    domain: Object<abi::Domain>,
    fabric: Object<abi::Fabric>,
    /// The queue's descriptor, if it has one.
    wait_fd: Option<c_int>,
    ep: *mut abi::Endpoint,
    pub limits: Limits,
    last_key: u64,
}

impl Nic {
    /// Opens an endpoint that has up to `peers` peers. A `queue_len` of 0 is the provider's own choice.
    ///
    /// # Safety
    /// `info` is an entry of `library`'s answer to `fi_getinfo`.
    pub unsafe fn open(
        library: &Library,
        info: *mut Info,
        peers: usize,
        queue_len: usize,
        wants_wait_fd: bool,
    ) -> Result<Self, (&'static str, Code)> {
        let step = |name| move |code| (name, code);
        // SAFETY: the entry is complete, and each object is open when its table is used.
        unsafe {
            let attributes = &*(*info).domain_attr;
            let limits = Limits::of(info);
            let mut av = abi::AvAttr { kind: attributes.av_type, count: peers, ..Default::default() };
            let mut cq = abi::CqAttr { size: queue_len, format: abi::CQ_FORMAT_TAGGED, ..Default::default() };

            let fabric = Object::open(|out| (library.fabric)((*info).fabric_attr, out, null_mut()))
                .map_err(step("fi_fabric"))?;
            let domain =
                Object::open(|out| ((*fabric.raw()).ops.domain)(fabric.raw(), info, out, null_mut()))
                    .map_err(step("fi_domain"))?;
            let (parent, ops) = (domain.raw(), (*domain.raw()).ops);
            let addresses = Object::open(|out| (ops.av_open)(parent, &raw mut av, out, null_mut()))
                .map_err(step("fi_av_open"))?;
            let mut open_queue = |wait_obj| {
                cq.wait_obj = wait_obj;
                Object::open(|out| (ops.cq_open)(parent, &raw mut cq, out, null_mut()))
            };
            let waitable = wants_wait_fd.then(|| open_queue(abi::WAIT_FD).ok()).flatten();
            let wait_fd = waitable.as_ref().and_then(Object::wait_fd);
            let queue = waitable.map_or_else(|| open_queue(0), Ok).map_err(step("fi_cq_open"))?;
            let endpoint = Object::open(|out| (ops.endpoint)(parent, info, out, null_mut()))
                .map_err(step("fi_endpoint"))?;
            endpoint
                .bind(&addresses, 0)
                .and_then(|_| endpoint.bind(&queue, abi::SEND | abi::RECV))
                .map_err(step("fi_ep_bind"))?;
            endpoint.enable().map_err(step("fi_enable"))?;
            let ep = endpoint.raw();
            Ok(Self {
                endpoint: Some(endpoint),
                kept: Vec::new(),
                queue,
                addresses,
                domain,
                fabric,
                wait_fd,
                ep,
                limits,
                last_key: 0,
            })
        }
    }

    /// What becomes readable at a completion after [`Self::try_wait`] has succeeded.
    pub fn wait_object(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the descriptor is the queue's, and is open for as long as that.
        self.wait_fd.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
    }

    /// Arms the wait object. Returns false if there is none, or if the queue must be read first.
    pub fn try_wait(&mut self) -> bool {
        let (fabric, mut queue) = (self.fabric.raw(), self.queue.fid());
        // SAFETY: both are open, and the queue has a wait object.
        self.wait_fd.is_some() && unsafe { ((*fabric).ops.trywait)(fabric, &raw mut queue, 1) } == 0
    }

    /// The endpoint's address.
    pub fn name(&self) -> Result<Vec<u8>, Code> {
        let mut name = vec![0; 256];
        let mut len = name.len();
        // SAFETY: the call writes at most `len` bytes.
        Code::check(unsafe { ((*self.ep).cm.getname)(self.ep, name.as_mut_ptr(), &raw mut len) } as isize)?;
        name.truncate(len);
        Ok(name)
    }

    /// Makes a peer's address usable.
    pub fn insert(&mut self, name: &[u8]) -> Result<u64, Code> {
        // The call takes no length, so a name that is too short must not let it read on.
        let padded = [name, &[0; 256]].concat();
        let (av, mut address) = (self.addresses.raw(), abi::ADDR_UNSPEC);
        // SAFETY: the call reads one name and writes one address.
        let inserted = unsafe { ((*av).ops.insert)(av, padded.as_ptr(), 1, &raw mut address, 0, null_mut()) };
        if Code::check(inserted as isize)? == 1 { Ok(address) } else { Err(Code(libc::EADDRNOTAVAIL)) }
    }

    /// # Safety
    /// The memory stays mapped for as long as the registration is used.
    pub unsafe fn register(
        &mut self,
        memory: Region,
        device: Option<DeviceAllocation>,
        access: u64,
    ) -> Result<Registration, Code> {
        let domain = self.domain.raw();
        let region = loop {
            self.last_key = self.last_key.wrapping_add(1) & self.limits.key_mask;
            let (key, Region { base, len }) = (self.last_key, memory);
            // SAFETY: the caller's promise. A provider that chooses keys ignores ours.
            match Object::open(|out| unsafe {
                let Some(DeviceAllocation { is_cuda, ordinal, .. }) = device else {
                    return ((*domain).mr.reg)(domain, base, len, access, 0, key, 0, out, null_mut());
                };
                let iov = libc::iovec { iov_base: base.cast(), iov_len: len };
                let attributes = abi::MrAttr {
                    iov: &iov,
                    iov_count: 1,
                    access,
                    requested_key: key,
                    iface: if is_cuda { abi::HMEM_CUDA } else { abi::HMEM_ROCR },
                    device: ordinal as u64,
                    ..Default::default()
                };
                ((*domain).mr.regattr)(domain, &attributes, 0, out)
            }) {
                // The keys have wrapped around to one that is still in use.
                Err(Code(abi::ENOKEY)) if key != 0 => {}
                other => break other?,
            }
        };
        if self.limits.mr_mode & abi::MR_ENDPOINT != 0 {
            region.bind(self.endpoint.as_ref().ok_or(Code(libc::EINVAL))?, 0)?;
            region.enable()?;
        }
        // SAFETY: the region is open, and enabled where it needs that before it has a key.
        let (descriptor, key) = unsafe { ((*region.raw()).descriptor, (*region.raw()).key) };
        Ok(Registration { _region: region, descriptor, key })
    }

    /// Gives the descriptor for local use of memory that outlives the endpoint.
    ///
    /// # Safety
    /// It does outlive it.
    pub unsafe fn register_pool(&mut self, memory: Region) -> Result<*mut c_void, Code> {
        if !self.limits.registers_local() {
            return Ok(null_mut());
        }
        // SAFETY: the caller's promise.
        let registration =
            unsafe { self.register(memory, None, abi::SEND | abi::RECV | abi::READ | abi::WRITE) }?;
        Ok(self.kept.push_mut(registration).descriptor)
    }

    /// Sends up to `limits.inject` bytes, with no completion unless it fails.
    #[inline]
    pub fn inject(&mut self, data: &[u8], to: Target) -> Result<usize, Code> {
        // SAFETY: the provider is done with the data on return.
        Code::check(unsafe {
            match to.tag {
                None => ((*self.ep).msg.inject)(self.ep, data.as_ptr(), data.len(), to.address),
                Some((tag, _)) => {
                    ((*(*self.ep).tagged).inject)(self.ep, data.as_ptr(), data.len(), to.address, tag)
                }
            }
        })
    }

    /// Sends, or receives if the address is unspecified.
    ///
    /// # Safety
    /// The memory, which `descriptor` covers, and the context are the provider's until the completion.
    #[inline]
    pub unsafe fn post(
        &mut self,
        Region { base, len }: Region,
        descriptor: *mut c_void,
        Target { address, tag }: Target,
        context: *mut Context,
    ) -> Result<usize, Code> {
        let (ep, context) = (self.ep, context.cast());
        // SAFETY: the caller's promise.
        Code::check(unsafe {
            match (address, tag) {
                (abi::ADDR_UNSPEC, None) => ((*ep).msg.recv)(ep, base, len, descriptor, address, context),
                (_, None) => ((*ep).msg.send)(ep, base, len, descriptor, address, context),
                (abi::ADDR_UNSPEC, Some((tag, ignored))) => {
                    ((*(*ep).tagged).recv)(ep, base, len, descriptor, address, tag, ignored, context)
                }
                (_, Some((tag, _))) => {
                    ((*(*ep).tagged).send)(ep, base, len, descriptor, address, tag, context)
                }
            }
        })
    }

    /// Sends pieces as one message, on a provider that needs no local registration.
    ///
    /// # Safety
    /// As for [`Self::post`]; the list of pieces stays in place too.
    pub unsafe fn gather(
        &mut self,
        pieces: &[libc::iovec],
        to: u64,
        context: *mut Context,
    ) -> Result<usize, Code> {
        // SAFETY: the caller's promise.
        Code::check(unsafe {
            ((*self.ep).msg.sendv)(self.ep, pieces.as_ptr(), null_mut(), pieces.len(), to, context.cast())
        })
    }

    /// Asks for a receive to fail with `ECANCELED`. One that is already matched completes as usual.
    pub fn cancel(&mut self, context: *mut Context) {
        // SAFETY: the provider only compares the context with those that it has.
        unsafe { ((*self.ep).ops.cancel)(self.ep, context.cast()) };
    }

    /// Whether the endpoint has all of [`OPERATORS`] on both sizes of word. It must have been asked for atomics.
    pub fn has_atomics(&self) -> bool {
        // SAFETY: such an endpoint has the table, and each call writes one count.
        let is_valid = |datatype, op| unsafe {
            let ops = &*(*self.ep).atomic;
            let valid = if op == abi::CSWAP { ops.compwritevalid } else { ops.readwritevalid };
            valid(self.ep, datatype, op, &mut 0) == 0
        };
        OPERATORS.into_iter().all(|op| is_valid(abi::UINT32, op) && is_valid(abi::UINT64, op))
    }

    /// Starts an atomic, a get, or a put that is asked to complete only once its data is in the peer's memory. An
    /// atomic's earlier value goes behind its two local words.
    ///
    /// # Safety
    /// As for [`Self::post`]; `rma` stays in place too.
    pub unsafe fn transfer(
        &mut self,
        access: Access,
        rma: *mut Rma,
        peer: u64,
        context: *mut Context,
    ) -> Result<usize, Code> {
        // SAFETY: the caller's promise.
        Code::check(unsafe {
            let message = abi::RmaMessage {
                iov: &raw const (*rma).local,
                descriptors: &raw mut (*rma).descriptor,
                iov_count: 1,
                peer,
                rma_iov: &raw const (*rma).remote,
                rma_iov_count: 1,
                context: context.cast(),
                data: 0,
            };
            match access {
                Access::Get => ((*self.ep).rma.readmsg)(self.ep, &raw const message, abi::COMPLETION),
                Access::Put => ((*self.ep).rma.writemsg)(
                    self.ep,
                    &raw const message,
                    abi::COMPLETION | abi::DELIVERY_COMPLETE,
                ),
                Access::Atomic(op) => {
                    let Rma { local, descriptor, remote: abi::RmaIov { address, key, .. } } = *rma;
                    let word = |index: usize| local.iov_base.cast::<u8>().add(index * local.iov_len / 2);
                    let datatype =
                        if local.iov_len == 2 * size_of::<u32>() { abi::UINT32 } else { abi::UINT64 };
                    let (ep, ops, op, d) = (self.ep, &*(*self.ep).atomic, OPERATORS[op as usize], descriptor);
                    let (operand, old, context) = (word(0), word(2), context.cast());
                    match op {
                        abi::CSWAP => (ops.compwrite)(
                            ep,
                            operand,
                            1,
                            d,
                            word(1),
                            d,
                            old,
                            d,
                            peer,
                            address,
                            key,
                            datatype,
                            op,
                            context,
                        ),
                        _ => (ops.readwrite)(
                            ep, operand, 1, d, old, d, peer, address, key, datatype, op, context,
                        ),
                    }
                }
            }
        })
    }

    /// Drives the provider, and reads completions. A failed operation comes alone, as the error.
    #[inline]
    pub fn read(&mut self, into: &mut [Completion]) -> Result<usize, (Completion, Code)> {
        let cq = self.queue.raw();
        // SAFETY: the queue writes no more entries than it is told, in the format that it was opened with.
        match Code::check(unsafe { ((*cq).ops.read)(cq, into.as_mut_ptr(), into.len()) }) {
            Ok(count) => Ok(count),
            Err(Code::AGAIN | Code(libc::EINTR)) => Ok(0),
            Err(Code(abi::EAVAIL)) => {
                let mut failure = Failure::default();
                // SAFETY: the call writes one entry.
                match Code::check(unsafe { ((*cq).ops.readerr)(cq, &raw mut failure, 0) }) {
                    Ok(0) | Err(Code::AGAIN) => Ok(0),
                    Ok(_) => Err((failure.completion, Code(failure.error))),
                    Err(code) => Err((Completion::default(), code)),
                }
            }
            Err(code) => Err((Completion::default(), code)),
        }
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        // A region that is bound to an endpoint must be closed first; any other must outlast its receives.
        if self.limits.mr_mode & abi::MR_ENDPOINT != 0 {
            self.kept.clear();
        }
        self.endpoint = None;
    }
}
