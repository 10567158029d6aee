//! The two JSON files: `suite.json`, which says what is run, and `summary.json`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::Duration;

use probity_base::{escape, unescape};
use probity_coverage::Defect;
use probity_model::{Limits, Target};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::names::portable_program;
use super::tree::Tree;
use crate::{Error, Result};

pub const MANIFEST: &str = "suite.json";
pub const SUMMARY: &str = "summary.json";

const FORMAT: &str = "probity-suite";
const VERSION: u64 = 1;

/// What every version starts with.
#[derive(Deserialize)]
struct Heading {
    format: String,
    version: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: String,
    version: u64,
    pub program: Text,
    pub argv0: Text,
    pub args: Vec<Text>,
    pub env: Vec<Text>,
    pub fixtures: Vec<Text>,
    pub generated_args: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub harness: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub against: Option<Text>,
    timeout_seconds: f64,
    memory_bytes: u64,
    output_bytes: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masks: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct SummaryFile {
    pub runs: u64,
    pub paths: u64,
    pub tests: usize,
    /// Tests of which some part is left unchecked.
    #[serde(default)]
    pub partly_checked: Vec<String>,
    pub defects: Vec<Defect>,
    #[serde(flatten)]
    pub more: serde_json::Map<String, serde_json::Value>,
}

/// A path or argument: a JSON string if it is UTF-8, and otherwise `{"escaped": "..."}`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "StoredText", try_from = "StoredText")]
pub struct Text(pub OsString);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredText {
    Plain(String),
    Escaped { escaped: String },
}

impl From<Text> for StoredText {
    fn from(text: Text) -> Self {
        text.0.into_string().map_or_else(|bytes| Self::Escaped { escaped: escape(bytes.as_bytes()) }, Self::Plain)
    }
}

impl TryFrom<StoredText> for Text {
    type Error = &'static str;

    fn try_from(stored: StoredText) -> Result<Self, Self::Error> {
        let bytes = match stored {
            StoredText::Plain(text) => text.into_bytes(),
            StoredText::Escaped { escaped } => unescape(&escaped).ok_or("malformed escape")?,
        };
        if bytes.contains(&0) { Err("a path or argument cannot hold NUL") } else { Ok(Self(OsString::from_vec(bytes))) }
    }
}

impl Manifest {
    pub fn new(target: &Target, folder: &Path) -> Self {
        let text = |text: &OsStr| Text(text.to_owned());
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            program: Text(portable_program(&target.program, &target.argv0, folder).into()),
            argv0: text(&target.argv0),
            args: target.args.iter().map(|arg| text(arg)).collect(),
            env: target.env.iter().map(|entry| text(entry)).collect(),
            fixtures: target.fixtures.iter().map(|fixture| text(fixture.name.as_os_str())).collect(),
            generated_args: target.generated_args,
            harness: target.harness,
            against: target.against.as_ref().map(|other| Text(portable_program(other, other.as_ref(), folder).into())),
            timeout_seconds: target.limits.timeout.as_secs_f64(),
            memory_bytes: target.limits.memory,
            output_bytes: target.limits.output,
            masks: target.masks.clone(),
            modules: target.modules.clone(),
        }
    }

    /// Whether the folder holds a manifest of ours. A damaged one counts, so that the damage gets named.
    pub fn is_in(tree: &Tree) -> bool {
        let mark = format!("\"{FORMAT}\"");
        let is_ours = |bytes: Vec<u8>| match serde_json::from_slice::<serde_json::Value>(&bytes) {
            Ok(json) => json["format"] == FORMAT,
            Err(_) => memchr::memmem::find(&bytes, mark.as_bytes()).is_some(),
        };
        tree.read(MANIFEST).is_ok_and(is_ours)
    }

    pub fn read(tree: &Tree) -> Result<Self> {
        let Heading { format, version } = read_json(tree, MANIFEST)?;
        if format != FORMAT || version != VERSION {
            let problem = format!("is {format} version {version}, but this probity reads {FORMAT} version {VERSION}");
            return Err(Error::invalid(tree.root.join(MANIFEST), problem));
        }
        read_json(tree, MANIFEST)
    }

    pub fn limits(&self) -> Option<Limits> {
        let timeout = Duration::try_from_secs_f64(self.timeout_seconds).ok()?;
        Some(Limits { timeout, memory: self.memory_bytes, output: self.output_bytes })
    }
}

pub fn read_json<T: DeserializeOwned>(tree: &Tree, name: &str) -> Result<T> {
    serde_json::from_slice(&tree.read(name)?).map_err(|error| Error::invalid(tree.root.join(name), error))
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(value).expect("every key is a string");
    bytes.push(b'\n');
    bytes
}
