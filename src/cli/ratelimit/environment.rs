//! Environment variables, spelled as Go programs read them. One that is empty counts as unset.

use std::collections::BTreeMap;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};

pub struct Environment(BTreeMap<String, String>);

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(variables: I) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl Environment {
    pub fn of_process() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn text(&self, name: &str, default: &str) -> String {
        self.get(name).unwrap_or(default).to_owned()
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from)
    }

    /// The error says what is `wanted`, and never what was given, which may be a secret.
    pub fn parse<T>(&self, name: &str, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let parsed = |value| parse(value).with_context(|| format!("{name} is not understood: write {wanted}"));
        self.get(name).map(parsed).transpose()
    }

    pub fn flag_or(&self, name: &str, default: bool) -> Result<bool> {
        let flag = self.parse(name, "true or false", |value| match value {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
            _ => None,
        });
        Ok(flag?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.flag_or(name, false)
    }

    pub fn number<T: FromStr>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.parse(name, "a number within its range", |value| value.parse().ok())?.unwrap_or(default))
    }

    /// For a number of which 0 or less means "off".
    pub fn amount(&self, name: &str, default: u32) -> Result<u64> {
        Ok(self.number(name, i64::from(default))?.try_into().unwrap_or(0))
    }

    pub fn duration(&self, name: &str, default: Duration) -> Result<Duration> {
        Ok(self.parse(name, "a time such as 250ms or 1m30s", go_duration)?.unwrap_or(default))
    }

    /// In any letter case.
    pub fn choice<T: Copy>(&self, name: &str, default: T, choices: &[(&str, T)]) -> Result<T> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let find = |value: &str| choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
        Ok(self.parse(name, &names.join(" or "), find)?.map_or(default, |(_, choice)| *choice))
    }

    /// `a:1,b:2`.
    pub fn pairs(&self, name: &str) -> Result<Vec<(String, String)>> {
        let pair = |pair: &str| pair.split_once(':').map(|(key, value)| (key.trim().into(), value.into()));
        let pairs = self.parse(name, "key:value,key:value", |value| value.split(',').map(pair).collect());
        Ok(pairs?.unwrap_or_default())
    }

    pub fn listen_address(&self, host: &str, port: &str, default_port: u16) -> Result<SocketAddr> {
        let port = self.number(port, default_port)?;
        let address = self.parse(host, "an address of this host", |host| listen_address(host, port))?;
        Ok(address.unwrap_or((Ipv6Addr::UNSPECIFIED, port).into()))
    }
}

/// As in Go, no host, `0.0.0.0` and `::` all mean every address of both families.
pub fn listen_address(host: &str, port: u16) -> Option<SocketAddr> {
    match host.trim_matches(['[', ']']) {
        "" | "0.0.0.0" => Some((Ipv6Addr::UNSPECIFIED, port).into()),
        host => (host, port).to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6),
    }
}

fn go_duration(mut text: &str) -> Option<Duration> {
    const UNITS: [(&str, f64); 7] =
        [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 60e9), ("h", 3_600e9)];
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0.0;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        nanos += number.parse::<f64>().ok()? * UNITS.iter().find(|(name, _)| *name == unit)?.1;
        text = rest;
    }
    (nanos <= i64::MAX as f64).then(|| Duration::from_nanos(nanos.round() as u64))
}
