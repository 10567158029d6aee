//! For `#[serde(with)]`: sends a value's paths beside it as bytes, since serde refuses a path that is not UTF-8.

use std::ffi::OsString;
use std::path::PathBuf;

use probity_model::{LoadedModule, Target};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub trait HoldsPaths {
    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf>;
}

impl HoldsPaths for Target {
    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let fixtures = self.fixtures.iter_mut().map(|fixture| &mut fixture.name);
        fixtures.chain(&mut self.against).chain([&mut self.program])
    }
}

impl HoldsPaths for Vec<LoadedModule> {
    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.iter_mut().map(|module| &mut module.path)
    }
}

pub fn serialize<T: HoldsPaths + Clone + Serialize, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
    let mut value = value.clone();
    let paths = Vec::from_iter(value.paths().map(|path| std::mem::take(path).into_os_string()));
    (value, paths).serialize(to)
}

pub fn deserialize<'a, T: HoldsPaths + Deserialize<'a>, D: Deserializer<'a>>(from: D) -> Result<T, D::Error> {
    let (mut value, paths) = <(T, Vec<OsString>)>::deserialize(from)?;
    value.paths().zip(paths).for_each(|(place, path)| *place = path.into());
    Ok(value)
}
