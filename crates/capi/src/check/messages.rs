//! The buffers of point-to-point, partitioned and file calls.

use std::sync::Arc;

use dunlin_check::Signature;
use dunlin_mpi::datatype::Datatype;
use dunlin_mpi::io::File;
use dunlin_mpi::{ANY_SOURCE, Comm, PROC_NULL};
use dunlin_runtime::Peer;

use super::{Entry, RawData, data, object};
use crate::arg::Array;
use crate::{Abi, kind};

impl<A: Abi> Entry<A> {
    pub unsafe fn sends(mut self, raw: RawData, dest: i64, comm: i64) -> Self {
        // SAFETY: the C caller lends this memory.
        if let Some((data, peer)) = unsafe { data::<A>(raw) }.zip(peer::<A>(dest, comm)) {
            self.call.sends(data, peer);
        }
        self
    }

    /// `pattern` is a source and a tag, unless a probe has matched the message already.
    pub unsafe fn receives(self, raw: RawData, pattern: Option<[i64; 2]>) -> Self {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.receives_after(raw, pattern, None) }
    }

    pub unsafe fn replaces(self, raw: RawData, pattern: Option<[i64; 2]>, dest: i64, comm: i64) -> Self {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.receives_after(raw, pattern, peer::<A>(dest, comm)) }
    }

    unsafe fn receives_after(mut self, raw: RawData, pattern: Option<[i64; 2]>, dest: Option<Peer>) -> Self {
        let pattern = pattern.and_then(|[source, tag]| {
            object::<A, kind::Rank, i32>(source).zip(object::<A, kind::Tag, i32>(tag))
        });
        let is_used = dest.is_some() || pattern.is_none_or(|(source, _)| source != PROC_NULL);
        // SAFETY: the C caller lends this memory.
        if let Some(data) = unsafe { data::<A>(raw) }.filter(|_| is_used) {
            let wildcard_tag = pattern.filter(|(source, _)| *source == ANY_SOURCE).map(|(_, tag)| tag);
            self.call.receives(data, wildcard_tag, dest);
        }
        self
    }

    /// The count of `raw` is that of each of the `partitions`.
    pub unsafe fn partitions(
        mut self,
        raw: RawData,
        partitions: i64,
        [rank, tag, comm]: [i64; 3],
        is_send: bool,
    ) -> Self {
        let (argument, [address, count, datatype]) = raw;
        // SAFETY: the C caller lends this memory.
        let part = |offset: i64, count| unsafe {
            data::<A>((argument, [address.wrapping_add(offset), count, datatype]))
        };
        if partitions >= 0
            && tag >= 0
            && let Some(all) = part(0, count.saturating_mul(partitions))
            && let Some(datatype) = object::<A, kind::Datatype, &Datatype>(datatype)
            && let Some((peer, comm)) = peer::<A>(rank, comm).zip(object::<A, kind::Comm, &Arc<Comm>>(comm))
        {
            if is_send {
                let parts = (0..partitions)
                    .filter_map(|index| part((index * count).wrapping_mul(datatype.extent() as i64), count));
                self.call.sends_partitions(
                    parts.map(|part| part.buffer).collect(),
                    datatype,
                    comm,
                    (peer, tag as i32),
                );
            } else {
                self.call.receives_partitions(all, comm, (peer, tag as i32));
            }
        }
        self
    }

    pub fn marks_ready(self, request: i64, first: i64, last: i64) -> Self {
        self.call.marks_ready(request, (first..=last).map_while(|index| index.try_into().ok()));
        self
    }

    pub unsafe fn marks_listed_ready(self, request: i64, length: i64, list: *mut i32) -> Self {
        // SAFETY: the C caller gave so many partitions.
        let list = unsafe { Array::<usize>::new::<A, kind::Int, _>(list, "") };
        self.call.marks_ready(request, (0..length.max(0) as usize).map_while(|index| list.get(index).ok()));
        self
    }

    pub unsafe fn accesses_file(mut self, raw: RawData, file: i64, is_written: bool) -> Self {
        // SAFETY: the C caller lends this memory.
        if let Some((data, file)) = unsafe { data::<A>(raw) }.zip(object::<A, kind::File, &File>(file)) {
            self.call.matches(data.types(), "the view's etype", &file.view().etype);
            self.call.uses(data.argument, &[data.buffer], is_written);
        }
        self
    }

    pub fn sets_view(self, etype: i64, filetype: i64) -> Self {
        let [etype, filetype] = [etype, filetype].map(object::<A, kind::Datatype, &Datatype>);
        if let Some((etype, filetype)) = etype.zip(filetype) {
            self.call.matches(("filetype", Signature::of(filetype), filetype.size()), "etype", etype);
        }
        self
    }
}

fn peer<A: Abi>(rank: i64, comm: i64) -> Option<Peer> {
    object::<A, kind::Comm, &Comm>(comm)?.peers().get(usize::try_from(rank).ok()?)
}
