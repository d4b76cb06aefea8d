//! How records and log frames become the bytes of a row.

use std::cell::RefCell;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// Compressing is the largest cost of a busy log, so speed counts for more than size.
const LEVEL: i32 = -1;

pub(crate) fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(record)?)
}

pub(crate) fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(payload)?)
}

/// Each frame is compressed on its own, so a reader can start at any of them.
pub(crate) fn encode_frame(bytes: &[u8]) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(bytes, LEVEL)?)
}

pub(crate) fn decode_frame(payload: &[u8], size: usize) -> Result<Vec<u8>> {
    thread_local! {
        // Making one asks the processor what it is, which is slow in a virtual machine.
        static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
    }
    Ok(DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(payload, size))?)
}
