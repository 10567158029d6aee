//! Packet captures in the classic pcap format.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::{Error, cannot_write};

const MICROSECOND_MAGIC: u32 = 0xA1B2_C3D4;
/// Version 2.4, as two little-endian halves.
const VERSION: u32 = 4 << 16 | 2;
/// The longest packet that libpcap and Wireshark read.
const LONGEST: usize = 262_144;
const ETHERNET: u16 = 1;
/// The destination and the source, both locally administered.
const ADDRESSES: [u8; 12] = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1];
const PACKETS_A_SECOND: u64 = 1000;

/// A capture that is being written. Its packets are a millisecond apart from 1970 on, so a seed fixes the file.
pub struct Capture {
    path: PathBuf,
    out: Option<BufWriter<File>>,
    link_type: Option<u16>,
    count: u64,
}

impl Capture {
    /// With a link type, sentences are written as they are. Without, they are IP packets, and get the Ethernet
    /// header that tcpreplay needs. The file is made when there is something to put in it.
    pub fn new(path: &Path, link_type: Option<u16>) -> Self {
        Capture { path: path.to_owned(), out: None, link_type, count: 0 }
    }

    /// Appends a packet.
    pub fn add(&mut self, packet: &[u8]) -> Result<(), Error> {
        let frame: [&[u8]; 3] = match (self.link_type, packet.first().map(|byte| byte >> 4)) {
            (Some(_), _) => [&[], &[], packet],
            (None, Some(4)) => [&ADDRESSES, &[0x08, 0x00], packet],
            (None, Some(6)) => [&ADDRESSES, &[0x86, 0xDD], packet],
            (None, _) => return Err(Error::NotIp),
        };
        let length = frame.iter().map(|part| part.len()).sum();
        if length > LONGEST {
            return Err(Error::PacketTooLong(length));
        }
        let microseconds = self.count % PACKETS_A_SECOND * (1_000_000 / PACKETS_A_SECOND);
        let header = [self.count / PACKETS_A_SECOND, microseconds, length as u64, length as u64];
        let header = header.map(|word| (word as u32).to_le_bytes());
        self.count += 1;
        let out = self.out()?;
        let written =
            out.write_all(header.as_flattened()).and_then(|()| frame.iter().try_for_each(|part| out.write_all(part)));
        written.map_err(cannot_write(&self.path))
    }

    /// Writes what is buffered.
    pub fn finish(mut self) -> Result<(), Error> {
        self.out()?.flush().map_err(cannot_write(&self.path))
    }

    fn out(&mut self) -> Result<&mut BufWriter<File>, Error> {
        if self.out.is_none() {
            let header = [MICROSECOND_MAGIC, VERSION, 0, 0, LONGEST as u32, self.link_type.unwrap_or(ETHERNET).into()];
            let mut out =
                BufWriter::with_capacity(1 << 16, File::create(&self.path).map_err(cannot_write(&self.path))?);
            out.write_all(header.map(u32::to_le_bytes).as_flattened()).map_err(cannot_write(&self.path))?;
            self.out = Some(out);
        }
        Ok(self.out.as_mut().expect("it was just opened"))
    }
}
