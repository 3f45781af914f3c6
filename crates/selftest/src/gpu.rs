//! Messages and a reduction in GPU memory, and their speed. The ranks of a host take its GPUs in turn.

use std::time::Instant;

use anyhow::Result;
use dunlin::op::{Max, Sum};
use dunlin_datatype::{Buffer, Element, Kernel, Operator, Reduction};
use dunlin_gpu::{Gpu, GpuArray, Vendor};
use dunlin_mpi::World;
use dunlin_mpi::coll::Call;
use serde::Serialize;

use crate::pattern::{Faults, words};
use crate::ranks::{Ranks, neighbours};

/// In words of 8 bytes: in one packet, in pieces, and in many chunks or from device to device.
const LENGTHS: [usize; 3] = [1, 8_193, 1 << 20];
const ROOM: usize = LENGTHS[2] * size_of::<u64>();
/// The best of so many is taken.
const SAMPLES: usize = 3;

/// The times of an exchange with both neighbours, on the slowest rank.
#[derive(Serialize)]
pub(crate) struct Speed {
    pub ranks_with_gpu: usize,
    pub latency_seconds: f64,
    pub bytes_per_second: f64,
}

/// A rank without a GPU takes part with host memory.
enum Array {
    Device(GpuArray),
    Host(Vec<u8>),
}

/// `None` if no rank has a GPU.
pub(crate) fn check(ranks: &Ranks) -> Result<Option<(Faults, Speed)>> {
    let gpus =
        Vendor::ALL.into_iter().find_map(|vendor| Gpu::all(vendor)?.ok().filter(|gpus| !gpus.is_empty()));
    let gpu = gpus.map(|gpus| gpus[ranks.node.rank() % gpus.len()]);
    let ranks_with_gpu = ranks.world.all_reduce(usize::from(gpu.is_some()), Sum)?;
    if ranks_with_gpu == 0 {
        return Ok(None);
    }
    let who = gpu.map_or_else(|| ranks.name(), |gpu| format!("{}, on {gpu}", ranks.name()));
    let (mut faults, call) = (Faults::default(), dunlin_gpu::Call::begin());
    let mut arrays = [(); 2].map(|()| {
        let on_device = gpu.and_then(|gpu| {
            gpu.allocate(ROOM).map_err(|error| faults.0.push(format!("{who}: {error}"))).ok()
        });
        on_device.map_or_else(|| Array::Host(vec![0; ROOM]), Array::Device)
    });
    // SAFETY: the arrays outlive every use of the buffers.
    let [out, room] = arrays.each_mut().map(|array| unsafe {
        match array {
            Array::Device(array) => array.buffer(),
            Array::Host(bytes) => Buffer::bytes(bytes.as_mut_ptr(), ROOM),
        }
    });
    let mut seconds = Vec::new();
    for len in LENGTHS {
        let [out, room] = [&out, &room].map(|buffer| buffer.prefix(len * size_of::<u64>()));
        seconds.push(exchange(ranks, &out, &room, &mut faults, &who)?);
    }
    faults.0.extend(call.and_then(|call| call.end().err()).map(|error| format!("{who}: {error}")));
    Ok(Some((
        faults,
        Speed { ranks_with_gpu, latency_seconds: seconds[0], bytes_per_second: ROOM as f64 / seconds[2] },
    )))
}

/// Passes `out` around the ring, and then reduces it. Returns the seconds that the slowest rank took to pass it.
fn exchange(ranks: &Ranks, out: &Buffer, room: &Buffer, faults: &mut Faults, who: &str) -> Result<f64> {
    let (comm, (before, after), len) =
        (&World::get()?.comm, neighbours(ranks.world), out.len() / size_of::<u64>());
    let contents = || {
        let mut found = vec![0_u64; len];
        room.pack(0, bytemuck::cast_slice_mut(&mut found));
        found
    };
    out.unpack(0, bytemuck::cast_slice(&words(comm.rank(), len)));
    let mut best = f64::INFINITY;
    for _ in 0..SAMPLES {
        ranks.world.barrier()?;
        let start = Instant::now();
        comm.sendrecv(out, (after as i32, 0), room, (before as i32, 0))?.into_result()?;
        best = best.min(ranks.world.all_reduce(start.elapsed().as_secs_f64(), Max)?);
    }
    faults.compare(&contents(), &words(before, len), || format!("{who}, from rank {before}"));

    let data = words(0, len);
    out.unpack(0, bytemuck::cast_slice(&data));
    let op = Reduction::Kernel(Kernel::new(Operator::Sum, Element::U64).expect("integers have a sum"));
    comm.collective("the self-test", &Call::Allreduce { send: out.clone(), recv: room.clone(), op })?;
    let sums: Vec<_> = data.iter().map(|word| word.wrapping_mul(comm.size() as u64)).collect();
    faults.compare(&contents(), &sums, || format!("{who}, after an allreduce"));
    Ok(best)
}
