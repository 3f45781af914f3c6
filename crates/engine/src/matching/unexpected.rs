//! The queue of messages that arrived before their receives.

use std::mem::MaybeUninit;
use std::ops::{Index, IndexMut};

use dunlin_datatype::Buffer;
use dunlin_params::settings::engine::Engine as Settings;

use super::storage::{Block, INLINE, Storage};
use super::{Filed, Key, SHAPES, Table};
use crate::wire::{Eager, Rts};
use crate::{Envelope, Pattern, Peer, RequestId, Status};

/// Names an unexpected message until it is received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(u32);

pub(crate) struct Unexpected {
    table: Table<Message, SHAPES>,
    /// A bit for each shape that has its index. Shape 0 always has, and the others from their first search on.
    shapes: u8,
    len: usize,
    /// The pattern of the latest search that found nothing in a queue that was not empty.
    last_miss: Option<Key>,
    /// Data up to this size, which is at most [`INLINE`], needs no block.
    inline_limit: usize,
    storage: Storage,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Message {
    pub key: Key,
    pub signature: u32,
    pub peer: Peer,
    /// As [`Eager::waiting`].
    pub waiting: RequestId,
    pub len: usize,
    pub body: Body,
}

#[derive(Default)]
pub(crate) enum Body {
    /// The place in the pool holds no message.
    #[default]
    None,
    Inline([MaybeUninit<u8>; INLINE]),
    Stored(Block),
    /// The data is on its way into the block, or has arrived, through an unexpected receive.
    Arriving {
        block: Block,
        request: RequestId,
        is_streamed: bool,
    },
    /// The sender keeps the data.
    Kept {
        rts: Rts,
        key: Option<Box<dunlin_transport::Key>>,
    },
}

impl Filed for Message {
    #[inline(always)]
    fn key(&self) -> Key {
        self.key
    }
}

impl Message {
    #[inline(always)]
    pub fn envelope(&self) -> Envelope {
        self.key.envelope(self.signature)
    }

    /// What a probe tells.
    #[inline(always)]
    pub fn status(&self) -> Status {
        Status::of(&self.envelope(), self.len, self.len)
    }
}

impl Unexpected {
    pub fn new(settings: &Settings) -> Self {
        Self {
            table: Table::new(settings.free_list_num, settings.free_list_inc),
            shapes: 1,
            len: 0,
            last_miss: None,
            inline_limit: settings.unexpected_inline.min(INLINE),
            storage: Storage::default(),
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Keeps a copy of a whole message.
    #[inline(always)]
    pub fn push_eager(&mut self, Eager { peer, key, signature, waiting, data }: Eager<'_>) -> MessageId {
        let id = self.push(peer, key, signature, waiting, data.len());
        let body = &mut self.table[id.0].body;
        // A new message has no body to drop.
        std::mem::forget(std::mem::replace(body, Body::Inline([MaybeUninit::uninit(); _])));
        match body {
            // SAFETY: the limit is at most the array's length.
            Body::Inline(bytes) if data.len() <= self.inline_limit.min(INLINE) => unsafe {
                dunlin_sys::copy(bytes.as_mut_ptr().cast(), data.as_ptr(), data.len());
            },
            _ => self.store(id, data),
        }
        id
    }

    /// Adds a message that has yet to be given its body.
    #[inline(always)]
    pub fn push(
        &mut self,
        peer: Peer,
        key: Key,
        signature: u32,
        waiting: RequestId,
        len: usize,
    ) -> MessageId {
        let place = self.table.push(
            key,
            #[inline(always)]
            |message| {
                (message.key, message.signature, message.peer) = (key, signature, peer);
                (message.waiting, message.len) = (waiting, len);
            },
        );
        self.for_each_wildcard_index(|table, shape| table.file(shape, place, key.widen(shape)));
        self.len += 1;
        MessageId(place)
    }

    /// The oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: Key) -> Option<MessageId> {
        if self.is_empty() { None } else { self.search(pattern) }
    }

    /// Takes a message out of matching. It stays until it is [taken](Self::take).
    #[inline(always)]
    pub fn dequeue(&mut self, MessageId(place): MessageId) {
        let key = self.table[place].key();
        self.table.unfile(0, place, key);
        self.for_each_wildcard_index(|table, shape| table.unfile(shape, place, key.widen(shape)));
        self.len -= 1;
    }

    /// Frees the place of a message that is out of matching, and returns its body.
    #[inline(always)]
    pub fn take(&mut self, MessageId(place): MessageId) -> Body {
        let body = std::mem::take(&mut self.table[place].body);
        assert!(!matches!(body, Body::None), "the message was received before");
        self.table.release(place);
        body
    }

    /// Copies a message that is out of matching to `buffer` as far as that has room, and frees it. Does nothing
    /// and returns false unless the message came whole.
    #[inline(always)]
    pub fn take_whole(&mut self, id: MessageId, buffer: &Buffer) -> bool {
        let message = &mut self.table[id.0];
        let len = message.len.min(buffer.len());
        match &message.body {
            Body::Inline(bytes) => {
                // SAFETY: `push_eager` wrote the message's length.
                unsafe { buffer.unpack_from(0, bytes.as_ptr().cast(), len) };
                std::mem::forget(std::mem::take(&mut message.body));
                self.table.release(id.0);
            }
            Body::Stored(_) => {
                let Body::Stored(block) = self.take(id) else { unreachable!("matched above") };
                self.empty_into(block, buffer, len);
            }
            _ => return false,
        }
        true
    }

    pub fn allocate(&mut self, len: usize) -> Block {
        self.storage.allocate(len)
    }

    /// Copies the first `len` bytes of a block to `buffer`, and takes the block back.
    #[inline(never)]
    pub fn empty_into(&mut self, block: Block, buffer: &Buffer, len: usize) {
        // SAFETY: the view is dropped before the block is recycled.
        buffer.copy_from(&unsafe { block.buffer(len) }, len);
        self.storage.recycle(block);
    }

    /// Grows from each arrival to the next.
    pub fn serial(&self, id: MessageId) -> u64 {
        self.table.serial(id.0)
    }

    pub fn last_miss(&self) -> Option<Pattern> {
        self.last_miss.map(Key::pattern)
    }

    /// The messages in matching, oldest first. It sorts them.
    pub fn iter(&self) -> impl Iterator<Item = (MessageId, &Message)> {
        self.table.filed_in(0).into_iter().map(|place| (MessageId(place), &self.table[place]))
    }

    #[inline(never)]
    fn search(&mut self, key: Key) -> Option<MessageId> {
        let place = match key.shape() {
            _ if key.is_exact() => self.table.find(0, key),
            shape => {
                if self.shapes & 1 << shape == 0 {
                    self.add_index(shape);
                }
                self.table.find(shape, key)
            }
        };
        if place.is_none() {
            self.last_miss = Some(key);
        }
        place.map(MessageId)
    }

    #[cold]
    fn add_index(&mut self, shape: usize) {
        self.shapes |= 1 << shape;
        self.table.file_all(shape, &self.table.filed_in(0));
    }

    #[inline(never)]
    fn store(&mut self, id: MessageId, data: &[u8]) {
        let block = self.storage.allocate(data.len());
        // SAFETY: the buffer is dropped at once.
        unsafe { block.buffer(data.len()) }.unpack(0, data);
        self.table[id.0].body = Body::Stored(block);
    }

    #[inline(always)]
    fn for_each_wildcard_index(&mut self, mut action: impl FnMut(&mut Table<Message, SHAPES>, usize)) {
        if self.shapes != 1 {
            (1..SHAPES)
                .filter(|shape| self.shapes & 1 << shape != 0)
                .for_each(|shape| action(&mut self.table, shape));
        }
    }
}

impl Index<MessageId> for Unexpected {
    type Output = Message;

    #[inline(always)]
    fn index(&self, id: MessageId) -> &Message {
        &self.table[id.0]
    }
}

impl IndexMut<MessageId> for Unexpected {
    #[inline(always)]
    fn index_mut(&mut self, id: MessageId) -> &mut Message {
        &mut self.table[id.0]
    }
}
