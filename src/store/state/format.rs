//! The bytes of a state file.
//!
//! | Bytes | Holds |
//! |---|---|
//! | 8 | `EWSTATE\n` |
//! | 4 | the version, little-endian; the rest may differ in a later one |
//! | 16 | the fingerprint of the secret |
//! | any | MessagePack: a pair of key and entry for each key |
//! | 32 | BLAKE3 of all before |
//!
//! Entries are as serde derives them, so a change to `Entry` or `State` needs a new version and a
//! reader for the old. The fixture in tests/ fails until it has both.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};

use crate::store::memory::MemoryStore;

const MAGIC: &[u8; 8] = b"EWSTATE\n";
const VERSION: u32 = 1;
const HEADER: u64 = 28;
const CHECKSUM: u64 = blake3::OUT_LEN as u64;

pub type Fingerprint = [u8; 16];

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("it is damaged ({0})")]
    Damaged(&'static str),
    #[error("it has format {0}, from a newer release, and this one reads format {VERSION}")]
    Newer(u32),
    #[error("it was written under another EDGEWARD_SECRET, so none of its keys would be found")]
    OtherSecret,
}

impl Unusable {
    pub fn suffix(&self) -> &'static str {
        match self {
            Self::Damaged(_) => "damaged",
            Self::Newer(_) => "newer",
            Self::OtherSecret => "other-secret",
        }
    }
}

pub fn write(file: &mut File, secret: &Fingerprint, memory: &MemoryStore) -> io::Result<()> {
    let mut checksum = blake3::Hasher::new();
    let mut put = |bytes: &[u8]| {
        checksum.update(bytes);
        file.write_all(bytes)
    };
    put(&[&MAGIC[..], &VERSION.to_le_bytes(), secret].concat())?;
    let mut bytes = Vec::new();
    memory.copy_out(|entries| {
        bytes.clear();
        entries.iter().try_for_each(|pair| rmp_serde::encode::write(&mut bytes, pair)).map_err(io::Error::other)?;
        put(&bytes)
    })?;
    file.write_all(checksum.finalize().as_bytes())
}

/// Takes nothing from a file until its checksum holds. It is read twice, so that its size costs no memory.
pub fn read(file: File, secret: &Fingerprint, memory: &MemoryStore) -> io::Result<Result<(), Unusable>> {
    let length = file.metadata()?.len();
    let mut file = BufReader::new(file);
    let mut header = Vec::new();
    file.by_ref().take(HEADER).read_to_end(&mut header)?;
    let Some((version, written_under)) = header.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) else {
        return Ok(Err(Unusable::Damaged("it does not begin as a state file does")));
    };
    let version = u32::from_le_bytes(*version);
    if version > VERSION {
        return Ok(Err(Unusable::Newer(version)));
    }
    let Some(body) = length.checked_sub(HEADER + CHECKSUM) else {
        return Ok(Err(Unusable::Damaged("it is cut short")));
    };
    let (mut checksum, mut stated) = (blake3::Hasher::new(), [0; blake3::OUT_LEN]);
    checksum.update(&header).update_reader(file.by_ref().take(body))?;
    file.read_exact(&mut stated)?;
    if checksum.finalize() != stated {
        return Ok(Err(Unusable::Damaged("its checksum does not match")));
    }
    if written_under != secret {
        return Ok(Err(Unusable::OtherSecret));
    }
    file.seek(SeekFrom::Start(HEADER))?;
    let mut entries = file.take(body);
    while !entries.fill_buf()?.is_empty() {
        match rmp_serde::from_read(&mut entries) {
            Ok((key, entry)) => memory.restore(key, entry),
            Err(_) => return Ok(Err(Unusable::Damaged("an entry is not understood"))),
        }
    }
    Ok(Ok(()))
}
