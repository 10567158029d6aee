//! A traced process's memory, and what `/proc` says about it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::sys::Thread;
use crate::plan::PAGE;

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub is_writable: bool,
    pub is_private_code: bool,
    pub offset: u64,
    /// Empty, a name in brackets, or a file.
    pub path: PathBuf,
    pub is_deleted: bool,
}

pub struct Memory {
    file: File,
    pub thread: Thread,
}

impl Memory {
    pub fn open(thread: Thread) -> io::Result<Self> {
        Ok(Memory { file: File::options().read(true).write(true).open(format!("/proc/{}/mem", thread.0))?, thread })
    }

    pub fn read(&self, address: u64, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.file.read_exact_at(&mut bytes, address).map(|()| bytes)
    }

    pub fn word(&self, address: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, address).map(|()| u64::from_le_bytes(bytes))
    }

    /// Writes even where the process may not.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    /// Writes the pages that differ, each in one step.
    pub fn update(&self, address: u64, wanted: &[u8]) -> io::Result<()> {
        let (current, mut done) = (self.read(address, wanted.len())?, 0);
        while done < wanted.len() {
            let at = address + done as u64;
            let page = done..wanted.len().min(done + (PAGE - at % PAGE) as usize);
            done = page.end;
            if current[page.clone()] != wanted[page.clone()] {
                self.write(at, &wanted[page])?;
            }
        }
        Ok(())
    }

    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        let text = fs::read(format!("/proc/{}/maps", self.thread.0))?;
        Ok(text.split(|&byte| byte == b'\n').filter_map(parse_mapping).collect())
    }
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), rights, offset) = (text()?.split_once('-')?, text()?, text()?);
    let name = fields.nth(2).unwrap_or_default().trim_ascii_start();
    let path = name.strip_suffix(b" (deleted)");
    Some(Mapping {
        range: hex(start)?..hex(end)?,
        is_writable: rights.contains('w'),
        is_private_code: rights.ends_with("xp"),
        offset: hex(offset)?,
        path: OsStr::from_bytes(path.unwrap_or(name)).into(),
        is_deleted: path.is_some(),
    })
}

/// The first word of a field of `/proc/PID/status`.
pub fn status(pid: impl std::fmt::Display, field: &str) -> Option<String> {
    let text = fs::read(format!("/proc/{pid}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(String::from)
}
