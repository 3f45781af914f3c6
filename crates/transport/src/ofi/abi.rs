//! The layouts and values of libfabric's `FABRIC_1.3` interface, as far as we use them.
//!
//! libfabric allocates the attribute structures and the tables, so each may end early here.
#![allow(dead_code, reason = "fields that are not used hold the places of those that are")]

#[cfg(all(test, feature = "full"))]
mod tests;

use std::ffi::{c_char, c_int, c_void};

/// The newest API version whose layouts these are: 1.17.
pub const API_VERSION: u32 = 1 << 16 | 17;

pub const MSG: u64 = 1 << 1;
pub const RMA: u64 = 1 << 2;
pub const TAGGED: u64 = 1 << 3;
pub const ATOMIC: u64 = 1 << 4;
pub const READ: u64 = 1 << 8;
pub const WRITE: u64 = 1 << 9;
pub const RECV: u64 = 1 << 10;
pub const SEND: u64 = 1 << 11;
pub const REMOTE_READ: u64 = 1 << 12;
pub const REMOTE_WRITE: u64 = 1 << 13;
pub const COMPLETION: u64 = 1 << 24;
pub const DELIVERY_COMPLETE: u64 = 1 << 28;

pub const HMEM: u64 = 1 << 47;
pub const CONTEXT2: u64 = 1 << 52;
pub const RX_CQ_DATA: u64 = 1 << 56;
pub const ASYNC_IOV: u64 = 1 << 57;
pub const CONTEXT: u64 = 1 << 59;

pub const MR_LOCAL: c_int = 1 << 2;
pub const MR_VIRT_ADDR: c_int = 1 << 4;
pub const MR_ALLOCATED: c_int = 1 << 5;
pub const MR_PROV_KEY: c_int = 1 << 6;
pub const MR_ENDPOINT: c_int = 1 << 9;
pub const MR_HMEM: c_int = 1 << 10;

pub const HMEM_CUDA: c_int = 1;
pub const HMEM_ROCR: c_int = 2;

pub const ORDER_SAS: u64 = 1 << 8;
pub const SOCKADDR_IN: u32 = 2;
pub const SOCKADDR_IN6: u32 = 3;
pub const EP_RDM: c_int = 3;
pub const THREAD_DOMAIN: c_int = 3;
pub const PROGRESS_MANUAL: c_int = 2;
pub const RM_ENABLED: c_int = 2;
pub const CQ_FORMAT_TAGGED: c_int = 4;
pub const WAIT_FD: c_int = 3;
pub const GETWAIT: c_int = 5;
pub const ENABLE: c_int = 6;
pub const ADDR_UNSPEC: u64 = u64::MAX;
pub const EAVAIL: c_int = 259;
pub const ENOKEY: c_int = 266;
pub const BUS_PCI: c_int = 1;
pub const LINK_DOWN: c_int = 1;

pub const UINT32: c_int = 5;
pub const UINT64: c_int = 7;
pub const SUM: c_int = 2;
pub const BOR: c_int = 6;
pub const BAND: c_int = 7;
pub const BXOR: c_int = 9;
pub const ATOMIC_READ: c_int = 10;
pub const ATOMIC_WRITE: c_int = 11;
pub const CSWAP: c_int = 12;

type Opaque = *mut c_void;
type Unused = usize;

#[repr(C)]
pub struct Info {
    pub next: *mut Info,
    pub caps: u64,
    pub mode: u64,
    pub addr_format: u32,
    address_lengths: [usize; 2],
    pub src_addr: *const c_void,
    dest_addr_and_handle: [Unused; 2],
    pub tx_attr: *mut TxAttr,
    pub rx_attr: *mut RxAttr,
    pub ep_attr: *mut EpAttr,
    pub domain_attr: *mut DomainAttr,
    pub fabric_attr: *mut FabricAttr,
    pub nic: *const Nic,
}

#[repr(C)]
pub struct Nic {
    fid_and_device: [Unused; 4],
    pub bus: *const BusAttr,
    pub link: *const LinkAttr,
}

#[repr(C)]
pub struct BusAttr {
    pub kind: c_int,
    pub domain: u16,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

#[repr(C)]
pub struct LinkAttr {
    address_and_mtu: [Unused; 2],
    pub speed: usize,
    pub state: c_int,
    pub network_type: *const c_char,
}

#[repr(C)]
pub struct TxAttr {
    caps_and_mode: [u64; 2],
    pub op_flags: u64,
    pub msg_order: u64,
    comp_order: u64,
    pub inject_size: usize,
    pub size: usize,
}

#[repr(C)]
pub struct RxAttr {
    caps_mode_and_flags: [u64; 3],
    pub msg_order: u64,
    comp_order: u64,
    total_buffered_recv: usize,
    pub size: usize,
}

#[repr(C)]
pub struct EpAttr {
    pub kind: c_int,
    protocol: [u32; 2],
    pub max_msg_size: usize,
    prefix_and_order_sizes: [usize; 4],
    pub mem_tag_format: u64,
}

#[repr(C)]
pub struct DomainAttr {
    domain: Opaque,
    pub name: *const c_char,
    pub threading: c_int,
    control_progress: c_int,
    pub data_progress: c_int,
    pub resource_mgmt: c_int,
    pub av_type: c_int,
    pub mr_mode: c_int,
    pub mr_key_size: usize,
}

#[repr(C)]
pub struct FabricAttr {
    fabric: Opaque,
    pub name: *const c_char,
    pub prov_name: *const c_char,
}

#[derive(Default)]
#[repr(C)]
pub struct AvAttr {
    pub kind: c_int,
    pub rx_ctx_bits: c_int,
    pub count: usize,
    pub rest: [Unused; 4],
}

#[derive(Default)]
#[repr(C)]
pub struct CqAttr {
    pub size: usize,
    pub flags: u64,
    pub format: c_int,
    pub wait_obj: c_int,
    pub signalling: [c_int; 2],
    pub wait_set: Unused,
}

/// `fi_cq_tagged_entry`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Completion {
    pub context: usize,
    pub flags: u64,
    pub len: usize,
    buffer: Unused,
    pub data: u64,
    pub tag: u64,
}

/// `fi_cq_err_entry`.
#[derive(Default)]
#[repr(C)]
pub struct Failure {
    pub completion: Completion,
    pub lost: usize,
    pub error: c_int,
    provider_error: c_int,
    /// The error's data and its size, and room for what later versions add.
    rest: [Unused; 4],
}

/// `fi_context2`: the provider's own while an operation is in flight.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Context([Unused; 8]);

#[repr(C)]
pub struct RmaIov {
    pub address: u64,
    pub len: usize,
    pub key: u64,
}

#[repr(C)]
pub struct RmaMessage {
    pub iov: *const libc::iovec,
    pub descriptors: *mut Opaque,
    pub iov_count: usize,
    pub peer: u64,
    pub rma_iov: *const RmaIov,
    pub rma_iov_count: usize,
    pub context: Opaque,
    pub data: u64,
}

/// Starts every object.
#[repr(C)]
pub struct Fid {
    class: usize,
    context: Opaque,
    pub ops: &'static FidOps,
}

#[repr(C)]
pub struct FidOps {
    size: usize,
    pub close: unsafe extern "C" fn(*mut Fid) -> c_int,
    pub bind: unsafe extern "C" fn(*mut Fid, *mut Fid, u64) -> c_int,
    pub control: unsafe extern "C" fn(*mut Fid, c_int, Opaque) -> c_int,
}

/// A function that makes an object of type `T` from a parent and attributes.
pub type Open<Parent, Attr, T> = unsafe extern "C" fn(*mut Parent, *mut Attr, *mut *mut T, Opaque) -> c_int;

#[repr(C)]
pub struct Fabric {
    fid: Fid,
    pub ops: &'static FabricOps,
}

#[repr(C)]
pub struct FabricOps {
    size: usize,
    pub domain: Open<Fabric, Info, Domain>,
    other_opens: [Unused; 3],
    pub trywait: unsafe extern "C" fn(*mut Fabric, *mut *mut Fid, c_int) -> c_int,
}

#[repr(C)]
pub struct Domain {
    fid: Fid,
    pub ops: &'static DomainOps,
    pub mr: &'static MrOps,
}

#[repr(C)]
pub struct DomainOps {
    size: usize,
    pub av_open: Open<Domain, AvAttr, Av>,
    pub cq_open: Open<Domain, CqAttr, Cq>,
    pub endpoint: Open<Domain, Info, Endpoint>,
}

#[repr(C)]
pub struct MrOps {
    size: usize,
    /// Memory, length, access, offset, requested key, flags.
    pub reg: unsafe extern "C" fn(
        *mut Domain,
        *const u8,
        usize,
        u64,
        u64,
        u64,
        u64,
        *mut *mut Mr,
        Opaque,
    ) -> c_int,
    regv: Unused,
    /// Attributes, flags.
    pub regattr: unsafe extern "C" fn(*mut Domain, *const MrAttr, u64, *mut *mut Mr) -> c_int,
}

#[derive(Default)]
#[repr(C)]
pub struct MrAttr {
    pub iov: *const libc::iovec,
    pub iov_count: usize,
    pub access: u64,
    pub offset: u64,
    pub requested_key: u64,
    pub context_and_auth_key: [usize; 3],
    pub iface: c_int,
    /// A union, of which CUDA's `int` is the low half.
    pub device: u64,
    /// The fields of later versions.
    pub rest: [usize; 8],
}

#[repr(C)]
pub struct Mr {
    fid: Fid,
    pub descriptor: Opaque,
    pub key: u64,
}

#[repr(C)]
pub struct Av {
    fid: Fid,
    pub ops: &'static AvOps,
}

#[repr(C)]
pub struct AvOps {
    size: usize,
    pub insert: unsafe extern "C" fn(*mut Av, *const u8, usize, *mut u64, u64, Opaque) -> c_int,
}

#[repr(C)]
pub struct Cq {
    fid: Fid,
    pub ops: &'static CqOps,
}

#[repr(C)]
pub struct CqOps {
    size: usize,
    pub read: unsafe extern "C" fn(*mut Cq, *mut Completion, usize) -> isize,
    readfrom: Unused,
    pub readerr: unsafe extern "C" fn(*mut Cq, *mut Failure, u64) -> isize,
}

#[repr(C)]
pub struct Endpoint {
    fid: Fid,
    pub ops: &'static EndpointOps,
    pub cm: &'static CmOps,
    pub msg: &'static MsgOps,
    pub rma: &'static RmaOps,
    /// Null unless tags were asked for.
    pub tagged: *const TaggedOps,
    /// Null unless atomics were asked for.
    pub atomic: *const AtomicOps,
}

#[repr(C)]
pub struct EndpointOps {
    size: usize,
    pub cancel: unsafe extern "C" fn(*mut Endpoint, Opaque) -> isize,
}

/// As [`MsgOps`], with the tag, and for a receive the ignored bits, after the peer.
#[repr(C)]
pub struct TaggedOps {
    size: usize,
    pub recv: unsafe extern "C" fn(*mut Endpoint, *mut u8, usize, Opaque, u64, u64, u64, Opaque) -> isize,
    recvv_and_recvmsg: [Unused; 2],
    pub send: unsafe extern "C" fn(*mut Endpoint, *mut u8, usize, Opaque, u64, u64, Opaque) -> isize,
    sendv_and_sendmsg: [Unused; 2],
    pub inject: unsafe extern "C" fn(*mut Endpoint, *const u8, usize, u64, u64) -> isize,
}

#[repr(C)]
pub struct CmOps {
    size: usize,
    setname: Unused,
    pub getname: unsafe extern "C" fn(*mut Endpoint, *mut u8, *mut usize) -> c_int,
}

/// Memory, length, descriptor, peer, context.
pub type Post = unsafe extern "C" fn(*mut Endpoint, *mut u8, usize, Opaque, u64, Opaque) -> isize;

#[repr(C)]
pub struct MsgOps {
    size: usize,
    pub recv: Post,
    recvv_and_recvmsg: [Unused; 2],
    pub send: Post,
    /// Pieces, their descriptors, their count, peer, context.
    pub sendv:
        unsafe extern "C" fn(*mut Endpoint, *const libc::iovec, *mut Opaque, usize, u64, Opaque) -> isize,
    sendmsg: Unused,
    pub inject: unsafe extern "C" fn(*mut Endpoint, *const u8, usize, u64) -> isize,
}

#[repr(C)]
pub struct RmaOps {
    size: usize,
    read_and_readv: [Unused; 2],
    pub readmsg: unsafe extern "C" fn(*mut Endpoint, *const RmaMessage, u64) -> isize,
    write_and_writev: [Unused; 2],
    pub writemsg: unsafe extern "C" fn(*mut Endpoint, *const RmaMessage, u64) -> isize,
}

/// The operand, its count and its descriptor; each further buffer with its descriptor; then the peer, the address, the
/// key, the datatype, the operator and the context.
type FetchAtomic = unsafe extern "C" fn(
    *mut Endpoint,
    *mut u8,
    usize,
    Opaque,
    *mut u8,
    Opaque,
    u64,
    u64,
    u64,
    c_int,
    c_int,
    Opaque,
) -> isize;
type CompareAtomic = unsafe extern "C" fn(
    *mut Endpoint,
    *mut u8,
    usize,
    Opaque,
    *mut u8,
    Opaque,
    *mut u8,
    Opaque,
    u64,
    u64,
    u64,
    c_int,
    c_int,
    Opaque,
) -> isize;
/// Takes a datatype and an operator, and gives the largest count.
type AtomicValid = unsafe extern "C" fn(*mut Endpoint, c_int, c_int, *mut usize) -> c_int;

#[repr(C)]
pub struct AtomicOps {
    size: usize,
    writes: [Unused; 4],
    pub readwrite: FetchAtomic,
    readwritev_and_msg: [Unused; 2],
    pub compwrite: CompareAtomic,
    compwritev_msg_and_writevalid: [Unused; 3],
    pub readwritevalid: AtomicValid,
    pub compwritevalid: AtomicValid,
}
