//! Compares the layouts and values with libfabric's own headers, by having the C compiler assert them.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::*;

/// Lists C expressions with the values that they must have. A Rust field is followed by its C name if that differs.
macro_rules! offsets {
    ($($ours:ident $theirs:ident { $($field:ident $(= $name:literal)?),* })*) => {
        [$($((
            format!("offsetof(struct {}, {})", stringify!($theirs), [stringify!($field) $(, $name)?].last().unwrap()),
            offset_of!($ours, $field) as u64,
        ),)*)*]
    };
}

macro_rules! values {
    ($($name:ident)*) => { [$((format!("FI_{}", stringify!($name)), $name as u64),)*] };
}

#[test]
fn the_layouts_and_values_are_those_of_the_headers() {
    let offsets = offsets! {
        Info fi_info { next, caps, mode, addr_format, src_addr, tx_attr, rx_attr, ep_attr, domain_attr, fabric_attr, nic }
        TxAttr fi_tx_attr { op_flags, msg_order, inject_size, size }
        RxAttr fi_rx_attr { msg_order, size }
        EpAttr fi_ep_attr { kind = "type", max_msg_size, mem_tag_format }
        DomainAttr fi_domain_attr { name, threading, data_progress, resource_mgmt, av_type, mr_mode, mr_key_size }
        FabricAttr fi_fabric_attr { name, prov_name }
        Nic fid_nic { bus = "bus_attr", link = "link_attr" }
        BusAttr fi_bus_attr {
            kind = "bus_type", domain = "attr.pci.domain_id", bus = "attr.pci.bus_id", device = "attr.pci.device_id",
            function = "attr.pci.function_id"
        }
        LinkAttr fi_link_attr { speed, state, network_type }
        AvAttr fi_av_attr { kind = "type", count }
        CqAttr fi_cq_attr { size, flags, format, wait_obj, wait_set }
        Completion fi_cq_tagged_entry { context = "op_context", flags, len, data, tag }
        Failure fi_cq_err_entry { lost = "olen", error = "err" }
        RmaIov fi_rma_iov { address = "addr", len, key }
        RmaMessage fi_msg_rma {
            iov = "msg_iov", descriptors = "desc", iov_count, peer = "addr", rma_iov, rma_iov_count, context, data
        }
        Fid fid { ops }
        FidOps fi_ops { close, bind, control }
        Fabric fid_fabric { ops }
        FabricOps fi_ops_fabric { domain, trywait }
        Domain fid_domain { ops, mr }
        DomainOps fi_ops_domain { av_open, cq_open, endpoint }
        MrOps fi_ops_mr { reg, regattr }
        MrAttr fi_mr_attr { iov = "mr_iov", iov_count, access, offset, requested_key, iface, device }
        Mr fid_mr { descriptor = "mem_desc", key }
        Av fid_av { ops }
        AvOps fi_ops_av { insert }
        Cq fid_cq { ops }
        CqOps fi_ops_cq { read, readerr }
        Endpoint fid_ep { ops, cm, msg, rma, tagged, atomic }
        AtomicOps fi_ops_atomic { readwrite, compwrite, readwritevalid, compwritevalid }
        EndpointOps fi_ops_ep { cancel }
        TaggedOps fi_ops_tagged { recv, send, inject }
        CmOps fi_ops_cm { getname }
        MsgOps fi_ops_msg { recv, send, sendv, inject }
        RmaOps fi_ops_rma { readmsg, writemsg }
    };
    let values = values! {
        MSG RMA TAGGED READ WRITE RECV SEND REMOTE_READ REMOTE_WRITE COMPLETION DELIVERY_COMPLETE CONTEXT2 RX_CQ_DATA
        ASYNC_IOV CONTEXT MR_LOCAL MR_VIRT_ADDR MR_ALLOCATED MR_PROV_KEY MR_ENDPOINT ORDER_SAS SOCKADDR_IN SOCKADDR_IN6
        EP_RDM THREAD_DOMAIN PROGRESS_MANUAL RM_ENABLED CQ_FORMAT_TAGGED WAIT_FD GETWAIT ENABLE ADDR_UNSPEC EAVAIL
        ENOKEY BUS_PCI LINK_DOWN ATOMIC UINT32 UINT64 SUM BOR BAND BXOR ATOMIC_READ ATOMIC_WRITE CSWAP
        HMEM MR_HMEM HMEM_CUDA HMEM_ROCR
    };
    let mut source: String = ["fi_atomic", "fi_cm", "fi_errno", "fi_rma", "fi_tagged"]
        .map(|name| format!("#include <rdma/{name}.h>\n"))
        .concat();
    for (expression, value) in offsets.into_iter().chain(values) {
        source += &format!("_Static_assert({expression} == {value}ull, \"{expression}\");\n");
    }
    // These are allocated here, and libfabric reads or writes all of them.
    for (name, relation, size) in [
        ("fi_av_attr", "==", size_of::<AvAttr>()),
        ("fi_cq_attr", "==", size_of::<CqAttr>()),
        ("fi_cq_tagged_entry", "==", size_of::<Completion>()),
        ("fi_cq_err_entry", "<", size_of::<Failure>()),
        ("fi_mr_attr", "<", size_of::<MrAttr>()),
        ("fi_context2", "==", size_of::<Context>()),
        ("fi_msg_rma", "==", size_of::<RmaMessage>()),
    ] {
        source += &format!("_Static_assert(sizeof(struct {name}) {relation} {size}, \"{name}\");\n");
    }
    xtask::packages::apt(&["libfabric-dev"]).unwrap();
    // conda-forge's libfabric comes without headers.
    let version_2 = xtask::packages::unpacked_deb("trixie", "libfabric-dev").unwrap().join("usr/include");
    for (major, headers) in [(1, "/usr/include".into()), (2, version_2)] {
        let mut cc = Command::new("cc");
        let mut cc =
            cc.args(["-fsyntax-only", "-xc", "-", "-I"]).arg(headers).stdin(Stdio::piped()).spawn().unwrap();
        let source = format!("{source}_Static_assert(FI_MAJOR_VERSION == {major}, \"version\");\n");
        cc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(cc.wait().unwrap().success(), "libfabric {major}");
    }
}
