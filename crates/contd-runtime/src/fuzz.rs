//! What `scripts/fuzz.sh` feeds its bytes to.

use contd_fs::{Dir, Stamp};

/// Each packet follows its length.
pub fn packets(mut bytes: &[u8]) {
    crate::embedded::answer_packets(std::iter::from_fn(|| {
        let length = *bytes.split_off_first()?;
        bytes.split_off(..usize::from(length))
    }));
}

/// Nothing beside the layer's directory may change.
pub fn layer(bytes: &[u8]) {
    // Almost no change to a header would get past its checksum.
    let mut layer = bytes.to_vec();
    for block in layer.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    let temp = tempfile::tempdir().unwrap();
    let base = Dir::open(temp.path()).unwrap();
    let [outside, root] = [&b"outside"[..], b"root"].map(|name| base.ensure_child(name).unwrap());
    let state = || {
        [&base, &outside]
            .map(|dir| (Stamp::of(&rustix::fs::fstat(dir).unwrap()), dir.names().unwrap().len()))
    };
    let before = state();
    drop(crate::images::unpack::unpack(&layer[..], &root));
    assert_eq!(state(), before);
}
