//! How values are spelled. The reasons for a refusal are Redis's, to the byte, because CONFIG SET
//! sends them to clients.

use std::ffi::{CString, OsStr};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::values::{
    BindAddress, ClientMemory, LEAST_MEMORY_LIMIT, OutputLimit, OutputLimits, TlsConfig, TlsVersion,
};

/// A value, or the reason why the text is not one.
pub type Parsed<T> = Result<T, String>;

/// A way to spell values of type `T`. What `show` writes, `parse` reads back.
pub trait Syntax<T> {
    fn parse(&self, text: &[u8]) -> Parsed<T>;
    fn show(&self, value: &T) -> Vec<u8>;
}

/// The words of a value that has several.
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

fn utf8(text: &[u8]) -> Parsed<&str> {
    str::from_utf8(text).map_err(|_| "argument must be valid UTF-8".into())
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn between(min: impl Display, max: impl Display) -> String {
    format!("argument must be between {min} and {max} inclusive")
}

/// A whole number between two inclusive bounds, with no `+` and no leading zeros.
pub struct Integer(pub i64, pub i64);

impl<T: TryFrom<i64> + Display> Syntax<T> for Integer {
    fn parse(&self, text: &[u8]) -> Parsed<T> {
        let Self(min, max) = *self;
        let value = number(text)
            .filter(|value: &i64| value.to_string().as_bytes() == text)
            .ok_or("argument couldn't be parsed into an integer")?;
        let in_range = T::try_from(value)
            .ok()
            .filter(|_| (min..=max).contains(&value));
        in_range.ok_or_else(|| between(min, max))
    }

    fn show(&self, value: &T) -> Vec<u8> {
        value.to_string().into()
    }
}

/// A number of bytes between two inclusive bounds, with an optional unit.
pub struct Size(pub usize, pub usize);

/// Unlike Redis, which reads `mb` as 0 and wraps around, this needs digits and saturates.
fn size(text: &[u8]) -> Option<usize> {
    let (digits, unit) = text.split_at(text.iter().take_while(|b| b.is_ascii_digit()).count());
    let scale = match &unit.to_ascii_lowercase()[..] {
        b"" | b"b" => 1,
        b"k" => 1_000,
        b"m" => 1_000_000,
        b"g" => 1_000_000_000,
        b"kb" => 1 << 10,
        b"mb" => 1 << 20,
        b"gb" => 1 << 30,
        _ => return None,
    };
    (!digits.is_empty()).then(|| number(digits).unwrap_or(usize::MAX).saturating_mul(scale))
}

impl Syntax<usize> for Size {
    fn parse(&self, text: &[u8]) -> Parsed<usize> {
        let Self(min, max) = *self;
        let bytes = size(text).ok_or("argument must be a memory value")?;
        if (min..=max).contains(&bytes) {
            Ok(bytes)
        } else {
            Err(between(min, max))
        }
    }

    fn show(&self, value: &usize) -> Vec<u8> {
        value.to_string().into()
    }
}

/// A size, or a percentage such as `10%`.
pub struct SizeOrPercent;

impl Syntax<ClientMemory> for SizeOrPercent {
    fn parse(&self, text: &[u8]) -> Parsed<ClientMemory> {
        match (size(text), text.strip_suffix(b"%").and_then(number::<u64>)) {
            (Some(bytes), _) => Ok(ClientMemory::Bytes(bytes)),
            (_, Some(0)) => Ok(ClientMemory::Bytes(0)),
            (_, Some(percent @ ..=100)) => Ok(ClientMemory::Percent(percent as u8)),
            (_, Some(_)) => Err("percentage argument must be less or equal to 100".into()),
            (_, None) => Err("argument must be a memory or percent value".into()),
        }
    }

    fn show(&self, value: &ClientMemory) -> Vec<u8> {
        match value {
            ClientMemory::Bytes(bytes) => bytes.to_string().into(),
            ClientMemory::Percent(percent) => format!("{percent}%").into(),
        }
    }
}

/// `auto`, a size, or 0 for no limit.
pub struct MemoryLimit;

impl Syntax<Option<usize>> for MemoryLimit {
    fn parse(&self, text: &[u8]) -> Parsed<Option<usize>> {
        match size(text) {
            Some(bytes @ (0 | LEAST_MEMORY_LIMIT..)) => Ok(Some(bytes)),
            None if text.eq_ignore_ascii_case(b"auto") => Ok(None),
            _ => Err("argument must be 'auto', 0, or a memory value of at least 32mb".into()),
        }
    }

    fn show(&self, value: &Option<usize>) -> Vec<u8> {
        value.map_or("auto".into(), |bytes| bytes.to_string().into())
    }
}

/// A file's permission bits, in octal.
pub struct Mode;

impl Syntax<u32> for Mode {
    fn parse(&self, text: &[u8]) -> Parsed<u32> {
        match u32::from_str_radix(utf8(text)?, 8) {
            Ok(mode @ ..=0o777) => Ok(mode),
            Ok(_) => Err(between(0, 777)),
            Err(_) => Err("argument couldn't be parsed as an octal number".into()),
        }
    }

    fn show(&self, value: &u32) -> Vec<u8> {
        format!("{value:o}").into()
    }
}

/// One of some names, in any letter case.
pub struct OneOf<T: 'static>(pub &'static [(&'static str, T)]);

fn not_one_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    format!(
        "argument(s) must be one of the following: {}",
        Vec::from_iter(names).join(", ")
    )
}

impl<T: Copy + PartialEq> Syntax<T> for OneOf<T> {
    fn parse(&self, text: &[u8]) -> Parsed<T> {
        let choice = self
            .0
            .iter()
            .find(|(name, _)| text.eq_ignore_ascii_case(name.as_bytes()));
        choice
            .map(|&(_, value)| value)
            .ok_or_else(|| not_one_of(self.0.iter().map(|c| c.0)))
    }

    fn show(&self, value: &T) -> Vec<u8> {
        let choice = self.0.iter().find(|(_, other)| other == value);
        choice.map_or("", |(name, _)| name).into()
    }
}

/// `yes` or `no`.
pub struct YesNo;

impl YesNo {
    const NAMES: OneOf<bool> = OneOf(&[("yes", true), ("no", false)]);
}

impl Syntax<bool> for YesNo {
    fn parse(&self, text: &[u8]) -> Parsed<bool> {
        Self::NAMES
            .parse(text)
            .map_err(|_| "argument must be 'yes' or 'no'".into())
    }

    fn show(&self, value: &bool) -> Vec<u8> {
        Self::NAMES.show(value)
    }
}

/// The text itself. An empty path is no path.
pub struct Text;

impl Syntax<Vec<u8>> for Text {
    fn parse(&self, text: &[u8]) -> Parsed<Vec<u8>> {
        Ok(text.into())
    }

    fn show(&self, value: &Vec<u8>) -> Vec<u8> {
        value.clone()
    }
}

impl Syntax<String> for Text {
    fn parse(&self, text: &[u8]) -> Parsed<String> {
        utf8(text).map(String::from)
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.as_bytes().into()
    }
}

impl Syntax<Option<PathBuf>> for Text {
    fn parse(&self, text: &[u8]) -> Parsed<Option<PathBuf>> {
        Ok((!text.is_empty()).then(|| OsStr::from_bytes(text).into()))
    }

    fn show(&self, value: &Option<PathBuf>) -> Vec<u8> {
        value
            .as_ref()
            .map_or_else(Vec::new, |path| path.as_os_str().as_bytes().into())
    }
}

/// A short name for the C library.
pub struct Ident;

impl Syntax<CString> for Ident {
    fn parse(&self, text: &[u8]) -> Parsed<CString> {
        const MAX_BYTES: usize = 255;
        if text.len() > MAX_BYTES {
            return Err(format!("argument must be at most {MAX_BYTES} bytes"));
        }
        CString::new(text).map_err(|_| "argument must not hold a NUL byte".into())
    }

    fn show(&self, value: &CString) -> Vec<u8> {
        value.as_bytes().into()
    }
}

/// Numbers from 0 to 100, shown to six decimals.
pub struct Percentiles;

impl Syntax<Vec<f64>> for Percentiles {
    fn parse(&self, text: &[u8]) -> Parsed<Vec<f64>> {
        const NAME: &str = "latency-tracking-info-percentiles";
        let percentile = |word| match number(word) {
            Some(value @ 0.0..=100.0) => Ok(value),
            Some(_) => Err(format!("{NAME} parameters should sit between [0.0,100.0]")),
            None => Err(format!("Invalid {NAME} parameters")),
        };
        words(text).map(percentile).collect()
    }

    fn show(&self, value: &Vec<f64>) -> Vec<u8> {
        let short = |p| {
            format!("{p:.6}")
                .trim_end_matches('0')
                .trim_end_matches('.')
                .to_owned()
        };
        Vec::from_iter(value.iter().map(short)).join(" ").into()
    }
}

/// The addresses of `bind`, and their spelling.
pub fn bind(text: &[u8]) -> Parsed<(Vec<BindAddress>, String)> {
    const MAX_ADDRESSES: usize = 16;
    let words = Vec::from_iter(utf8(text)?.split_ascii_whitespace());
    if words.len() > MAX_ADDRESSES {
        return Err("Too many bind addresses specified.".into());
    }
    let in_host = |byte: u8| byte.is_ascii_alphanumeric() || b".:-_%".contains(&byte);
    let address = |word: &&str| {
        Some(BindAddress::parse(word))
            .filter(|address| !address.host.is_empty() && address.host.bytes().all(in_host))
            .ok_or("argument(s) must be IP addresses or host names, with spaces between")
    };
    Ok((
        words.iter().map(address).collect::<Result<_, _>>()?,
        words.join(" "),
    ))
}

/// Whether `now` is among the options of `shutdown-on-sigterm` or `-sigint`, and all of them in
/// their usual order. The last two are Valkey's.
pub fn shutdown_options(text: &[u8]) -> Parsed<(bool, String)> {
    const OPTIONS: [&str; 7] = [
        "default", "save", "nosave", "now", "force", "safe", "failover",
    ];
    let text = text.to_ascii_lowercase();
    let given = |option: &str| words(&text).any(|word| word == option.as_bytes());
    let known = |word| OPTIONS.iter().any(|option| option.as_bytes() == word);
    if text.is_empty() || !words(&text).all(known) {
        return Err(not_one_of(OPTIONS.into_iter().take(5)));
    }
    if given("save") && given("nosave") {
        return Err("shutdown options SAVE and NOSAVE can't be used simultaneously".into());
    }
    let options = Vec::from_iter(OPTIONS.into_iter().skip(1).filter(|option| given(option)));
    Ok((
        given("now"),
        if options.is_empty() {
            "default".into()
        } else {
            options.join(" ")
        },
    ))
}

impl TlsConfig {
    pub(super) fn set_protocols(&mut self, text: &[u8]) -> Parsed<()> {
        const VERSIONS: OneOf<TlsVersion> = OneOf(&[
            ("TLSv1", TlsVersion::V1_0),
            ("TLSv1.1", TlsVersion::V1_1),
            ("TLSv1.2", TlsVersion::V1_2),
            ("TLSv1.3", TlsVersion::V1_3),
        ]);
        self.versions = words(text)
            .map(|word| VERSIONS.parse(word))
            .collect::<Parsed<_>>()?;
        if self.versions.is_empty() {
            self.versions = TlsVersion::DEFAULTS.into();
        }
        self.protocols = utf8(text)?.into();
        Ok(())
    }
}

impl OutputLimits {
    /// Reads groups of `class hard soft seconds`. A class that is not named keeps its limits.
    pub(super) fn merge(&mut self, text: &[u8]) -> Parsed<()> {
        let refuse = |problem| format!("{problem} in buffer limit configuration.");
        let words = Vec::from_iter(words(text));
        let (groups, []) = words.as_chunks() else {
            return Err(refuse("Wrong number of arguments"));
        };
        for [class, hard, soft, seconds] in groups {
            let limit = match &class.to_ascii_lowercase()[..] {
                b"normal" => &mut self.normal,
                b"replica" | b"slave" => &mut self.replica,
                b"pubsub" => &mut self.pubsub,
                _ => return Err(refuse("Invalid client class specified")),
            };
            let (Some(hard), Some(soft), Some(seconds)) =
                (size(hard), size(soft), number::<u32>(seconds))
            else {
                return Err(refuse("Error in hard, soft or soft_seconds setting"));
            };
            *limit = OutputLimit {
                hard,
                soft,
                soft_seconds: seconds.into(),
            };
        }
        Ok(())
    }

    pub(super) fn show(&self) -> Vec<u8> {
        let classes = [
            ("normal", self.normal),
            ("slave", self.replica),
            ("pubsub", self.pubsub),
        ];
        let group = |(
            class,
            OutputLimit {
                hard,
                soft,
                soft_seconds,
            },
        )| { format!("{class} {hard} {soft} {soft_seconds}") };
        classes.map(group).join(" ").into()
    }
}
